"""Which framing a body has, judged by its bytes and never by its Content-Type, and the events in it."""

import re

from llmforensics.wire.documents import DECODER, JSON_ERRORS, is_json
from llmforensics.wire.events import Events, Framing
from llmforensics.wire.sse import parse_sse

_LEAD = re.compile(rb"(?:\xef\xbb\xbf)?\s*")
_SSE_START = re.compile(rb"(?:data|event|id|retry|error)?:|data[\r\n]")
_DATA_LINE = re.compile(rb"[\r\n]data:")
_SECOND_OBJECT = re.compile(rb"[^\n]*\n\s*(?=\{)")
_INDENTED = re.compile(rb"\{ *\r?\n")
_ARRAY_FILLER = re.compile(r"\s*,?\s*")


def split_events(body: bytes, expected: Framing | None = None) -> Events:
    """`expected` only decides between readings that the bytes allow."""
    lead = _LEAD.match(body)
    start = lead.end() if lead else 0
    first = body[start : start + 1]
    if not first:
        return Events("empty")
    if first == b"<":
        return Events("html")
    if _SSE_START.match(body, start) or ((expected == "sse" or first not in b"{[") and _DATA_LINE.search(body)):
        return parse_sse(body)
    if first == b"[":
        return _split_array(body, start)
    if first != b"{":
        return Events("text")
    if expected == "ndjson" and not _INDENTED.match(body, start):
        return _split_lines(body, start)
    if (line := _SECOND_OBJECT.match(body, start)) and is_json(line[0]):
        return _split_lines(body, start)
    return Events("json", [body[start:]], [start], [len(body)])


def _split_lines(body: bytes, start: int) -> Events:
    events = Events("ndjson")
    for line in body[start:].split(b"\n"):
        end = min(start + len(line) + 1, len(body))
        if line.strip():
            events.add(line, start, end)
        start = end
    if events.ends[-1] == len(body) and not body.endswith(b"\n") and not is_json(events.payloads[-1]):
        events.unterminated = (events.starts[-1], len(body))
    return events


def _split_array(body: bytes, start: int) -> Events:
    events = Events("array")
    text = body.decode("latin-1").rstrip(" \t\r\n")  # one character a byte, so offsets carry over
    position = start + 1
    while True:
        if filler := _ARRAY_FILLER.match(text, position):
            position = filler.end()
        if position == len(text):
            events.unterminated = (position, len(body))
            return events
        if position == len(text) - 1 and text.endswith("]"):
            return events
        try:
            if not text.startswith(("{", "["), position):  # no event, and a list of numbers has no end of them
                raise ValueError
            end = DECODER.raw_decode(text, position)[1]
        except JSON_ERRORS as error:
            events.add(body[position:], position, len(body))
            if not text.endswith("]") or getattr(error, "pos", 0) >= len(text):
                events.unterminated = (position, len(body))
            return events
        events.add(body[position:end], position, end)
        position = end
