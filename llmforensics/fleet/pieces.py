"""Cuts capture files into pieces of work, and tells which indexed pieces still hold."""

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from llmforensics.formats import har, native
from llmforensics.formats.blocks import MAX_HELD_BYTES
from llmforensics.loading import is_note, matching_paths, reason

PIECE_BYTES = 8 * 2**20
_EDGE = 4096


class Piece(Struct, kw_only=True):
    """Whole lines of a plain trace file, or all of any other file."""

    source: str
    start: int
    end: int
    by_line: bool
    edges: int  # a checksum of its first and last bytes
    file_size: int
    file_time: int
    problems: list[str] = []


def find_files(paths: Iterable[str | os.PathLike[str]], index: Path, problems: list[str]) -> dict[str, bool]:
    """Each file once, by its real path, and whether it was named itself and so has to be a capture."""
    files: dict[str, bool] = {}
    for given in (os.fspath(path) for path in paths):
        if not (matches := matching_paths(given)):
            problems.append(f"{given}: no such file or folder")
        for match in matches:
            named = not os.path.isdir(match)  # noqa: PTH112 - Path.is_dir may raise
            for file in map(os.path.realpath, [match] if named else _walk(match, problems)):
                if not Path(file).is_relative_to(index):
                    files[file] = named or files.get(file, False)
    return files


def _walk(folder: str, problems: list[str]) -> Iterator[str]:
    """Pipes and devices are passed over. A file that is out of reach is listed, so that it gets reported."""
    for parent, folders, names in os.walk(folder, onerror=lambda error: problems.append(unreadable(error))):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        paths = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        yield from (str(path) for path in paths if os.path.isfile(path) or not os.path.exists(path))  # noqa: PTH110, PTH113


def unreadable(error: OSError, source: str | None = None) -> str:
    return f"{source or error.filename}: {reason(error)}"


def plan(source: str, indexed: list[Piece]) -> tuple[list[Piece], list[Piece]]:
    """Of the indexed pieces those that still hold, and the pieces that follow them."""
    status = Path(source).stat()
    size, time = status.st_size, status.st_mtime_ns
    if not Path(source).is_file():
        raise OSError(0, "only regular files can be indexed")
    with Path(source).open("rb") as file:
        kept: list[Piece] = []
        start = 0
        for piece in sorted(indexed, key=lambda piece: piece.start):
            untouched = (piece.file_size, piece.file_time) == (size, time)
            if piece.start != start or not (untouched or _only_grew(file, piece, size)):
                break
            kept.append(piece)
            start = piece.end
        by_line, new = _has_lines(file) and not is_note(source), []
        while start < size:
            file.seek(start + PIECE_BYTES)
            end = min(start + PIECE_BYTES + len(file.readline(MAX_HELD_BYTES)), size) if by_line else size
            edges = zlib.crc32(_edges(file, start, end))
            new.append(
                Piece(source=source, start=start, end=end, by_line=by_line, edges=edges, file_size=size, file_time=time)
            )
            start = end
    return kept, new


def _has_lines(file: BinaryIO) -> bool:
    file.seek(0)
    head = file.read(2**16)
    return head.startswith(b'{"') and native.recognises(head) and not har.recognises(head)


def _only_grew(file: BinaryIO, piece: Piece, size: int) -> bool:
    """A piece that stopped inside a line is read again, now that the line may be whole."""
    if not piece.by_line or size <= piece.file_size:
        return False
    edges = _edges(file, piece.start, piece.end)
    return edges.endswith(b"\n") and zlib.crc32(edges) == piece.edges


def _edges(file: BinaryIO, start: int, end: int) -> bytes:
    length = min(_EDGE, end - start)
    file.seek(start)
    first = file.read(length)
    file.seek(end - length)
    return first + file.read(length)


def batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Small files travel together, so that each task is worth sending to a worker."""
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        size += piece.end - piece.start
        if size >= PIECE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
