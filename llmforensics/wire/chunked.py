"""HTTP/1.1 chunked transfer coding, removed from network reads while keeping their boundaries."""

import re
from bisect import bisect_right
from itertools import accumulate

_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(?:;[^\r\n]*)?\r?\n")
_CUT_SIZE_LINE = re.compile(rb"[0-9A-Fa-f]*\r?")
_LINE_END = re.compile(rb"\r?\n")


def is_chunked(data: bytes) -> bool:
    return bool(_SIZE_LINE.match(data) or _CUT_SIZE_LINE.fullmatch(data))


def dechunk(reads: list[bytes]) -> tuple[list[bytes], bool]:
    """Return the payload that each read brought, and whether the closing chunk arrived."""
    data = b"".join(reads)
    read_ends = list(accumulate(map(len, reads)))
    payloads: list[list[bytes]] = [[] for _ in reads]
    position, closed = 0, False
    while not closed and (line := _SIZE_LINE.match(data, position)):
        size = int(line[1], 16)
        closed = size == 0
        position, end = line.end(), min(line.end() + size, len(data))
        while position < end:
            read = bisect_right(read_ends, position)
            stop = min(end, read_ends[read])
            payloads[read].append(data[position:stop])
            position = stop
        if not (line_end := _LINE_END.match(data, position)):
            break
        position = line_end.end()
    return [b"".join(pieces) for pieces in payloads], closed
