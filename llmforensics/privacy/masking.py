"""Masks a body byte for byte, by allow-list, so that offsets, chunk boundaries and syntax errors stay true.

It scans and does not parse, because bodies may be cut or broken. Whatever it cannot place becomes filler.
"""

import re
from functools import cache
from typing import NamedTuple

from llmforensics.privacy import allowed
from llmforensics.privacy.filler import fill_string, fill_text
from llmforensics.privacy.nested_json import mask_fragments
from llmforensics.wire.documents import JSON_ERRORS, parse_json
from llmforensics.wire.events import Framing

_STRING = rb'"((?:[^"\\\r\n]++|\\[^\r\n]?)*+)'
_TOKEN = re.compile(
    rb"[ \t,]*+(?:" + _STRING + rb'(?:"[ \t]*+(:)|"?)|(\[DONE\]|true|false|null|\xef\xbb\xbf)|([{\[])|([}\]])'
    rb"|(-?\d[\d.eE+-]*+)|(\r\n|\r|\n)|(data:|error:|retry:|id:|:)|(event: ?)([^\r\n]*+)|([^\r\n]++))"
)
_TEXT, _COLON, _LITERAL, _OPEN, _CLOSE, _NUMBER, _NEWLINE, _FIELD, _EVENT, _EVENT_NAME, _JUNK = range(1, 12)
_INSIDE = re.compile(_STRING[1:])
_REST_OF_LINE = re.compile(rb"[^\r\n]*")
_PAGE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<!doctype html>\s*)?(?:<html\b|<)?", re.IGNORECASE)
_DIGITS = bytes.maketrans(b"023456789", b"1" * 9)
_JSON_FIELDS = ("arguments", "partial_json")
_FRAGMENT_FIELDS = (*_JSON_FIELDS, "content", "text", "delta", "response")
_COUNTER_KEY, _COUNTER = "sequence_number", re.compile(rb"\d+")
_IDENTITY = ("index", "output_index", "content_index")


class _Scope:
    """An open object or list."""

    __slots__ = ("error", "key", "marks", "parent", "protocol")

    def __init__(self, parent: "_Scope | None", key: str | None, *, is_object: bool) -> None:
        self.parent, self.key = parent, key
        self.protocol: bool = parent is None or (parent.protocol and (key is None or key in allowed.CONTAINERS))
        if parent and parent.parent and is_object and key in allowed.SOMETIMES_ANSWERS:
            self.protocol &= (parent.parent.key, key) == ("candidates", "content")
        self.error: bool = key in ("error", "errors") or (parent is not None and parent.error)
        self.marks: dict[str | None, bytes] = {}  # the values that tell its fragments from another choice's or call's


def mask_body(body: bytes, framing: Framing, *, wants_json: bool, is_error: bool, keep: str | None = None) -> bytes:
    """`keep` is an error message to leave readable."""
    if framing in ("html", "text", "empty"):
        start = _PAGE_START.match(body)
        kept = start.end() if start else 0
        return body[:kept] + fill_text(body[kept:])
    masker = _Masker(body, is_error=is_error, keep=keep)
    masker.scan(framing)
    masker.mask_fragments(wants_json=wants_json)
    return bytes(masker.out)


class _Pattern(NamedTuple):
    """An event that was scanned. Most of the next differ from it only in a few values: its holes."""

    holes: list[tuple[bytes, bytes, "_Scope | None", str | None]]  # the bytes before each, masked too, and its place
    tail: bytes
    masked_tail: bytes


class _Masker:
    def __init__(self, body: bytes, *, is_error: bool, keep: str | None) -> None:
        self.body, self.out, self.is_error, self.keep = body, bytearray(body), is_error, keep
        self.fragments: list[tuple[_Scope, str, int, int]] = []
        self.holes: list[tuple[int, int, _Scope | None, str | None]] = []

    def scan(self, framing: Framing) -> None:
        position, pattern = 0, None
        while position < len(self.body):
            if pattern is None or (end := self._repeat(pattern, position)) is None:
                self.holes = []
                end = self._scan_event(position, framing)
                pattern = self._pattern(position, end)
            position = end

    def _pattern(self, start: int, end: int) -> _Pattern:
        holes = []
        for hole_start, hole_end, scope, key in self.holes:
            holes.append((self.body[start:hole_start], bytes(self.out[start:hole_start]), scope, key))
            start = hole_end
        return _Pattern(holes, self.body[start:end], bytes(self.out[start:end]))

    def _repeat(self, pattern: _Pattern, position: int) -> int | None:
        """Mask the event here as the pattern's was, and return its end; None if it is of another shape."""
        body, out, spans, at = self.body, self.out, [], position
        for before, _, _, key in pattern.holes:
            value = body.startswith(before, at) and (_COUNTER if key == _COUNTER_KEY else _INSIDE).match(
                body, at + len(before)
            )
            if not value:
                return None
            spans.append(value.span())
            at = value.end()
        if not body.startswith(pattern.tail, at):
            return None
        for (_, masked, scope, key), (start, end) in zip(pattern.holes, spans, strict=True):
            out[position:start], position = masked, end
            if key != _COUNTER_KEY:
                self._string(scope, key, start, end)
        out[at : at + len(pattern.tail)] = pattern.masked_tail
        return at + len(pattern.tail)

    def _scan_event(self, position: int, framing: Framing) -> int:
        """Mask up to the end of the SSE event or JSON line that begins here, and return that end."""
        body, out = self.body, self.out
        scope: _Scope | None = None
        key: str | None = None
        line_start, lost = position, False
        while token := _TOKEN.match(body, position):
            kind, position = token.lastindex, token.end()
            if kind == _COLON:
                key = token[_TEXT].decode(errors="replace")
                if scope is None or not scope.protocol or key not in allowed.KEYS:
                    out[token.start(_TEXT) : token.end(_TEXT)], key = fill_string(token[_TEXT]), ""
                continue
            if kind == _TEXT:
                kept = self._string(scope, key, *token.span(_TEXT))
                if key == "created_at" or not (kept or key == _COUNTER_KEY):
                    self.holes.append((*token.span(_TEXT), scope, key))
            elif kind == _OPEN:
                scope = _Scope(scope, key, is_object=token[kind] == b"{")
                scope.protocol &= not lost
            elif kind == _CLOSE:
                scope = scope and scope.parent
            elif kind in (_NUMBER, _LITERAL):
                if scope and key in (*_IDENTITY, "thought"):
                    scope.marks[key] = token[kind]
                if key == _COUNTER_KEY:
                    self.holes.append((*token.span(kind), scope, key))
                elif kind == _NUMBER and key not in allowed.NUMBERS:
                    out[token.start(kind) : position] = token[kind].translate(_DIGITS)
            elif kind == _NEWLINE:
                if framing == "ndjson" or (framing == "sse" and token.start() == line_start):
                    return position
                line_start = position
                if scope:
                    continue  # a value may stand on the line after its key
            else:
                position = self._line(token, at_line_start=token.start() in (line_start, 3) or scope is None)
                if scope and position != token.end(_FIELD):  # the masked rest of the line may have held brackets
                    scope, lost = None, True
            key = None
        return len(body)

    def _line(self, token: re.Match[bytes], *, at_line_start: bool) -> int:
        """An SSE field, or something that is not JSON. Returns where to go on."""
        start = token.start()
        if at_line_start and token[_FIELD] in (b"data:", b"error:"):
            return token.end()
        if at_line_start and token[_FIELD]:
            start = token.end()
        elif at_line_start and token[_EVENT]:
            if allowed.keeps_event_name(token[_EVENT_NAME].decode(errors="replace")):
                return token.end()
            start = token.end(_EVENT)
        elif token[_JUNK] and b"data".startswith(token[_JUNK]):
            return token.end()  # a field name, cut or without its colon
        rest = _REST_OF_LINE.match(self.body, start)
        end = rest.end() if rest else len(self.body)
        line = self.body[start:end]
        self.out[start:end] = line.translate(_DIGITS) if line.strip().isdigit() else fill_text(line)
        return end

    def _string(self, scope: _Scope | None, key: str | None, start: int, end: int) -> bool:
        """Mask a string value, unless it is allowed to stay; returns whether it is."""
        raw = self.body[start:end]
        if self.keep and _decode(raw) == self.keep:
            return False
        if scope and key:
            if key in _FRAGMENT_FIELDS:
                self.fragments.append((scope, key, start, end))
                return False
            in_error = scope.error or (scope.parent is None and (self.is_error or scope.marks.get("type") == b"error"))
            if allowed.keeps_string(key, _decode(raw), in_error=in_error):
                if key == "type":
                    scope.marks[key] = raw
                return True
        self.out[start:end] = fill_string(raw)
        return False

    def mask_fragments(self, *, wants_json: bool) -> None:
        texts: dict[tuple[str, str | int], list[tuple[int, int]]] = {}
        identity_of = cache(_identity)
        for scope, key, start, end in self.fragments:
            role, in_fragments, path = identity_of(scope, key)
            texts.setdefault((role, path if in_fragments else start), []).append((start, end))
        for (role, _), spans in texts.items():
            fragments = [self.body[start:end] for start, end in spans]
            if role == "reasoning":
                masked = list(map(fill_string, fragments))
            else:
                masked = mask_fragments(fragments, only_if_json=role == "answer" and not wants_json)
            for (start, end), fragment in zip(spans, masked, strict=True):
                self.out[start:end] = fragment


def _identity(scope: _Scope, key: str) -> tuple[str, bool, str]:
    """The same for all fragments of one text: its role, whether it comes in fragments, and its indexed path."""
    kind = scope.marks.get("type", b"")
    reasoning = b"reasoning" in kind or b"summary" in kind or scope.marks.get("thought") == b"true"
    role = "arguments" if key in _JSON_FIELDS or b"arguments" in kind else "reasoning" if reasoning else "answer"
    path: list[object] = [key]
    current: _Scope | None = scope
    while current:
        path += [current.key, *(current.marks.get(name, b"0") for name in _IDENTITY)]
        current = current.parent
    is_fragment = "delta" in path or "candidates" in path or (key in ("content", "response") and "choices" not in path)
    return role, is_fragment, repr(path)


def _decode(raw: bytes) -> str:
    try:
        return str(parse_json(b'"' + raw + b'"'))
    except JSON_ERRORS:
        return " "  # matches no allow-list
