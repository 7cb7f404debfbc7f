"""What `curl --trace-ascii` loses, and how much of it can be put back.

It shows CRLF only as a jump in the offset, and every other byte that is not printable ASCII as a dot.
"""

import re
from itertools import accumulate, pairwise

from msgspec.structs import replace

from llmforensics.trace import Trace
from llmforensics.wire.body import declared_codings

_SIGNATURE = re.compile(rb"=> Send header, \d+ bytes \(0x\w+\)[ \t]*\r?\n0000: [A-Z]{3,} ")
_LINE = re.compile(rb"(?m)^([0-9a-f]{4,}): ?([^\r\n]*)")
_WIDTH = 64
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})(?:\r\n|\.\.)")
# Outside JSON strings a dot was a line end, unless it stands inside a number or a name such as response.created.
_STRING_OR_LINE_END = re.compile(
    rb'"(?:[^"\\.]|\\.|\.(?!\.(?:data|event): ))*+"?'
    rb"|(?P<dot>(?<!\w)\.|\.(?!\w)|\.(?=(?:data|event|id|retry):))"
)


def recognises(data: bytes) -> bool:
    return bool(_SIGNATURE.search(data))


def undump(dump: bytes, size: int) -> bytes:
    lines = _LINE.findall(dump)
    offsets = [*(int(offset, 16) for offset, _ in lines), size]
    pieces = []
    for (_, text), (start, end) in zip(lines, pairwise(offsets), strict=True):
        missing = end - start - len(text)
        if not 0 <= missing <= _WIDTH or (end == size and missing not in (0, 2)):
            break
        # An editor may have trimmed spaces from the end of a full line.
        pieces.append(text + b"\r\n" if missing == 2 else text + b" " * missing)
    return b"".join(pieces)


def mend_chunk_framing(reads: list[bytes]) -> list[bytes]:
    """A CRLF that two reads share is shown as two dots."""
    data, position = bytearray(b"".join(reads)), 0
    while line := _CHUNK_SIZE.match(data, position):
        position = line.end() + int(line[1], 16) + 2
        for end in (line.end(), position):
            if data[end - 2 : end] == b"..":
                data[end - 2 : end] = b"\r\n"
    return [bytes(data[start:end]) for start, end in pairwise(accumulate(map(len, reads), initial=0))]


def restore(trace: Trace) -> Trace:
    trace = replace(trace, format="curl-trace-ascii", request_body=trace.request_body and _undot(trace.request_body))
    if not trace.body:
        return trace
    if declared_codings(trace):
        note = "--trace-ascii destroys a compressed body; --trace keeps it."
        return replace(trace, body=None, chunk_sizes=None, chunk_times=None, notes=(note,))
    note = "--trace-ascii shows line ends and non-ASCII bytes as dots. Line ends were put back; UTF-8 cannot be judged."
    return replace(trace, body=_undot(trace.body), body_form="stored", notes=(note,))


def _undot(body: bytes) -> bytes:
    return _STRING_OR_LINE_END.sub(lambda match: b"\n" if match["dot"] else match[0], body)
