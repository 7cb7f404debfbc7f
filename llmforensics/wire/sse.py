"""Server-sent events by the WHATWG rules, keeping what other parsers drop.

- One BOM is skipped, at the start only.
- Lines end at CRLF, LF or CR, and nowhere else; `bytes.splitlines` has exactly that rule.
- A field's value follows the first colon, less one space. `data` lines join with LF.
- A blank line dispatches the event if it has data.

Comments, unknown fields and an event that lacks its blank line are evidence, so their offsets are kept.
"""

import re
from codecs import BOM_UTF8
from functools import cache
from itertools import accumulate, repeat
from operator import add

from llmforensics.wire.events import Events

_BLANK = (b"\n", b"\r\n", b"\r")
_LF, _CR = b"\n\r"
_NAME_LINE = re.compile(rb"event: ([\w.]+)\r?\n")
_FIELDS = (b"data", b"event", b"id", b"retry")


def parse_sse(body: bytes) -> Events:
    newline = b"\r\n" if _CR in body[:4096] else b"\n"
    return _parse_data_lines(body, newline) or _parse_blocks(body, newline)


def _parse_data_lines(body: bytes, newline: bytes) -> Events | None:
    """Most streams are nothing but single data lines, and those need no loop in Python."""
    if not body.startswith(b"data: ") or not body.endswith(newline * 2):
        return None
    lines = body.split(b"\n")
    del lines[-1]
    if newline != b"\n":
        lines = list(map(bytes.removesuffix, lines, repeat(b"\r")))
    payloads = list(map(bytes.removeprefix, lines[::2], repeat(b"data: ")))
    ends = list(accumulate(map(add, map(len, payloads), repeat(len(b"data: ") + 2 * len(newline)))))
    # The sizes add up only if each line had its prefix and its line end.
    if ends[-1] != len(body) or len(lines) % 2 or any(lines[1::2]) or _CR in b"".join(payloads):
        return None
    return Events("sse", payloads, [0, *ends[:-1]], ends)


def _parse_blocks(body: bytes, newline: bytes) -> Events:
    events = Events("sse")
    payloads, starts, ends, names = events.payloads, events.starts, events.ends, events.names
    start = len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0
    *blocks, rest = body[start:].split(newline * 2)
    blank, plain_name = 2 * len(newline), cache(_plain_name)
    # A blank line resets the parser, so each block stands alone. Nearly all are one data line, perhaps named.
    for block in blocks:
        end = start + len(block) + blank
        head, found, data = block.partition(b"data: ")
        name = plain_name(head) if head else ""
        if found and name is not None and _LF not in data and _CR not in data:
            if name:
                names[len(payloads)] = name
            payloads.append(data)
            starts.append(start)
            ends.append(end)
        else:
            _parse_lines(events, body[start:end], start)
        start = end
    _parse_lines(events, rest, start)
    return events


def _plain_name(head: bytes) -> str | None:
    line = _NAME_LINE.fullmatch(head)
    return line[1].decode() if line else None


def _parse_lines(events: Events, lines: bytes, start: int) -> None:
    end, name = start, b""
    data: list[bytes] = []

    def dispatch() -> None:
        if name:
            events.names[len(events.payloads)] = name.decode(errors="replace")
        events.add(b"\n".join(data), start, end)

    for line in lines.splitlines(keepends=True):
        end += len(line)
        field, colon, value = line.rstrip(b"\r\n").partition(b":")
        if line in _BLANK:
            if data:
                dispatch()
            elif name:
                events.comments.append((start, end))
            start, data, name = end, [], b""
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
        elif not colon and not line.endswith(_BLANK) and any(known.startswith(field) for known in _FIELDS):
            events.unterminated = (start, end)  # the body stops inside a field's name
        elif field not in _FIELDS:
            _skip(events, end - len(line), end, comment=not field)
            if start == end - len(line):
                start = end
    if data or name:
        events.unterminated = (start, end)
    if data:
        dispatch()


def _skip(events: Events, start: int, end: int, *, comment: bool) -> None:
    if comment:
        events.comments.append((start, end))
    elif events.strays and events.strays[-1][1] == start:
        events.strays[-1] = (events.strays[-1][0], end)
    else:
        events.strays.append((start, end))
