"""Finds and reads capture files. It writes nothing and opens no connection."""

import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmforensics.calls import Calls
from llmforensics.formats import dataframe
from llmforensics.formats.common import CaptureError, NotACaptureError, to_bytes
from llmforensics.formats.detect import collect, read_capture
from llmforensics.privacy.labels import printable
from llmforensics.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

Source = str | os.PathLike[str] | bytes

# What pasted text has and a path hardly does. Taking it for a path would quote it in "no such file".
_PASTED = re.compile(r"""\n|\{\s*(?:["']|\w+: )|\w=['"]|\w\(\w+=|Error(?: code)?: |\A(?:data: |curl:? |<)""")


class CaptureWarning(UserWarning):
    """Some of what was asked for could not be read; the rest was."""


def load(*sources: "Source | pd.DataFrame | Iterable[Source]", all: bool = False) -> Calls:
    """Read the LLM calls in files, folders, globs, pasted text, bytes or a DataFrame, whatever their format.

    Other exchanges are counted and left out unless `all` is set. Raises CaptureError if nothing could be read;
    if only a part could not, warns and lists it in the result's `problems`.
    """
    flat: list[Any] = []
    for source in sources:
        flat += [source] if isinstance(source, str | os.PathLike | bytes) or hasattr(source, "columns") else source
    calls = Calls.join(read_sources(flat, keep_all=all))
    if calls.problems and not calls and not calls.left_out:
        raise CaptureError("\n".join(map(str, calls.problems)))
    for problem in calls.problems:
        warnings.warn_explicit(str(problem), CaptureWarning, "llmforensics", 0)  # no local path in a saved notebook
    return calls


def read_sources(
    sources: Iterable["Source | pd.DataFrame"], *, keep_all: bool, name: str = "<bytes>"
) -> Iterator[Calls]:
    """The calls of each file that the sources name, one file at a time. `name` is what to call bytes."""
    finished: set[int] = set()
    for source in sources:
        for part in _read_source(source, name):
            traces = _latest(part, finished)
            kept = [trace for trace in traces if trace.llm_call or keep_all]
            yield Calls(
                kept, left_out=len(traces) - len(kept), problems=part.problems, skipped_files=part.skipped_files
            )


def _latest(part: Calls, finished: set[int]) -> list[Trace]:
    """A recorder notes a call as it goes. Only its last note counts, and none once the call is written."""
    keys = [hash((trace.labels.trace_id, trace.started)) if trace.format == "recorder" else None for trace in part]
    finished.update(key for key, trace in zip(keys, part, strict=True) if key is not None and trace.ending)
    last = dict(zip(keys, part, strict=True))
    return [
        trace
        for key, trace in zip(keys, part, strict=True)
        if key is None or trace.ending or (key not in finished and last[key] is trace)
    ]


def _read_source(source: "Source | pd.DataFrame", name: str) -> Iterator[Calls]:
    if isinstance(source, bytes):
        yield _calls(read_capture(source, name))
        return
    if not isinstance(source, str | os.PathLike):
        yield _calls(collect(dataframe.read(source), "<DataFrame>"))
        return
    given = os.fspath(source)
    if "\0" in given or (isinstance(source, str) and _PASTED.search(given) and not os.path.lexists(given)):
        yield _calls(read_capture(to_bytes(given), "<text>"))
        return
    path = os.path.expanduser(given)  # noqa: PTH111 - a Path would respell the name that the user gave
    matches = [path] if os.path.lexists(path) else sorted(glob.glob(path, recursive=True))  # noqa: PTH207
    if not matches:
        yield _problem(given, "no file matches" if glob.has_magic(given) else "no such file or folder")
    folders = [match for match in matches if os.path.isdir(match)]  # noqa: PTH112 - Path.is_dir may raise
    for match in matches:
        if match not in folders:
            yield _read_file(match)
        elif "**" not in path:  # that pattern lists the files inside too
            yield from _read_folder(match)


def _read_folder(folder: str) -> Iterator[Calls]:
    """Folders hold other files too, such as a README. Those are counted, and are no error."""
    unreadable: list[OSError] = []
    found = False
    for parent, folders, files in os.walk(folder, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in files if not name.startswith(".")):
            path = os.path.join(parent, name)  # noqa: PTH118
            calls = None if Path(path).is_fifo() else _read_file(path)
            if calls is None or (calls.problems and isinstance(calls.problems[0], NotACaptureError)):
                yield Calls(skipped_files=[path])
            else:
                found = True
                yield calls
    yield from (_problem(error.filename, _reason(error)) for error in unreadable)
    if not found and not unreadable:
        yield _problem(folder, "this folder holds no capture")


def _read_file(path: str) -> Calls:
    in_flight = Path(path).name.startswith("unfinished-")  # a running recorder's notes come and go
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        return Calls() if in_flight and isinstance(error, FileNotFoundError) else _problem(path, _reason(error))
    return _calls(read_capture(data, path)) if data or not in_flight else Calls()


def _calls(read: tuple[list[Trace], list[CaptureError]]) -> Calls:
    return Calls(read[0], problems=read[1])


def _reason(error: OSError) -> str:
    return (error.strerror or "cannot be read").lower()


def _problem(path: str, cause: str) -> Calls:
    return Calls(problems=[CaptureError(printable(f"{path}: {cause}"))])
