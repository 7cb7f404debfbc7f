"""Server-sent events by the WHATWG rules, keeping what other parsers drop.

- One BOM is skipped, at the start only.
- Lines end at CRLF, LF or CR, and nowhere else; `bytes.splitlines` has exactly that rule.
- A field's value follows the first colon, less one space. `data` lines join with LF.
- A blank line dispatches the event if it has data.

Comments, unknown fields and an event that lacks its blank line are evidence, so their offsets are kept.
"""

from codecs import BOM_UTF8

from llmforensics.wire.events import Events

_BLANK = (b"\n", b"\r\n", b"\r")
_FIELDS = (b"data", b"event", b"id", b"retry")


def parse_sse(body: bytes) -> Events:
    events = Events("sse")
    payloads, starts, ends = events.payloads, events.starts, events.ends
    start = end = len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0
    data: bytes | None = None
    more_data: list[bytes] = []
    name = b""
    for line in body[start:].splitlines(keepends=True):
        end += len(line)
        if line in _BLANK:
            if data is not None:
                if name:
                    events.names[len(payloads)] = name.decode(errors="replace")
                if more_data:
                    data, more_data = b"\n".join([data, *more_data]), []
                payloads.append(data)
                starts.append(start)
                ends.append(end)
            elif name:
                events.comments.append((start, end))
            start, data, name = end, None, b""
        elif data is None and line.startswith(b"data: "):  # nearly every line, so it skips the general split
            data = line[6:].rstrip(b"\r\n")
        else:
            field, colon, value = line.rstrip(b"\r\n").partition(b":")
            if field == b"event":
                name = value.removeprefix(b" ")
            elif field == b"data":
                if data is None:
                    data = value.removeprefix(b" ")
                else:
                    more_data.append(value.removeprefix(b" "))
            elif not colon and not line.endswith(_BLANK) and any(known.startswith(field) for known in _FIELDS):
                events.unterminated = (start, end)  # the body stops inside a field's name
            elif field not in _FIELDS:
                _skip(events, end - len(line), end, comment=not field)
                if start == end - len(line):
                    start = end
    if data is not None or name:
        events.unterminated = (start, end)
    if data is not None:
        if name:
            events.names[len(payloads)] = name.decode(errors="replace")
        events.add(b"\n".join([data, *more_data]), start, end)
    return events


def _skip(events: Events, start: int, end: int, *, comment: bool) -> None:
    if comment:
        events.comments.append((start, end))
    elif events.strays and events.strays[-1][1] == start:
        events.strays[-1] = (events.strays[-1][0], end)
    else:
        events.strays.append((start, end))
