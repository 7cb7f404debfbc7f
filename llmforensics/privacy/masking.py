"""Masks a body byte for byte, by allow-list, so that offsets, chunk boundaries and syntax errors stay true.

It scans and does not parse, because bodies may be cut or broken. Whatever it cannot place becomes filler.
"""

import re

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
_REST_OF_LINE = re.compile(rb"[^\r\n]*")
_PAGE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<!doctype html>\s*)?(?:<html\b|<)?", re.IGNORECASE)
_DIGITS = bytes.maketrans(b"023456789", b"1" * 9)
_JSON_FIELDS = ("arguments", "partial_json")
_ANSWER_FIELDS = ("content", "text", "delta", "response")
_IDENTITY = ("index", "output_index", "content_index")


class _Scope:
    """An open object or list."""

    __slots__ = ("error", "key", "marks", "parent", "protocol")

    def __init__(self, parent: "_Scope | None", key: str | None) -> None:
        self.parent, self.key = parent, key
        self.protocol: bool = parent is None or (parent.protocol and (key is None or key in allowed.CONTAINERS))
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


class _Masker:
    def __init__(self, body: bytes, *, is_error: bool, keep: str | None) -> None:
        self.body, self.out, self.is_error, self.keep = body, bytearray(body), is_error, keep
        self.fragments: list[tuple[_Scope, str, int, int]] = []
        self.verdicts: dict[tuple[str, bytes, bool], bool] = {}  # most values recur in every event

    def scan(self, framing: Framing) -> None:
        body, out = self.body, self.out
        scope: _Scope | None = None
        key: str | None = None
        position = line_start = 0
        while token := _TOKEN.match(body, position):
            kind, position = token.lastindex, token.end()
            if kind == _COLON:
                key = token[_TEXT].decode(errors="replace")
                if scope is None or not scope.protocol or key not in allowed.KEYS:
                    out[token.start(_TEXT) : token.end(_TEXT)], key = fill_string(token[_TEXT]), ""
                continue
            if kind == _TEXT:
                self._string(scope, key, *token.span(_TEXT))
            elif kind == _OPEN:
                scope = _Scope(scope, key)
            elif kind == _CLOSE:
                scope = scope and scope.parent
            elif kind in (_NUMBER, _LITERAL):
                if scope and key in (*_IDENTITY, "thought"):
                    scope.marks[key] = token[kind]
                if kind == _NUMBER and key not in allowed.NUMBERS:
                    out[token.start(kind) : position] = token[kind].translate(_DIGITS)
            elif kind == _NEWLINE:
                if framing == "ndjson" or (framing == "sse" and token.start() == line_start):
                    scope = None
                line_start = position
                if scope:
                    continue  # a value may stand on the line after its key
            else:
                position = self._line(token, at_line_start=token.start() in (line_start, 3) or scope is None)
            key = None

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

    def _string(self, scope: _Scope | None, key: str | None, start: int, end: int) -> None:
        raw = self.body[start:end]
        if self.keep and _decode(raw) == self.keep:
            return
        if scope and key:
            in_error = scope.error or (scope.parent is None and (self.is_error or scope.marks.get("type") == b"error"))
            if key in _JSON_FIELDS or key in _ANSWER_FIELDS:
                self.fragments.append((scope, key, start, end))
                return
            if (kept := self.verdicts.get((key, raw, in_error))) is None:
                kept = self.verdicts[key, raw, in_error] = allowed.keeps_string(key, _decode(raw), in_error=in_error)
            if kept:
                if key == "type":
                    scope.marks[key] = raw
                return
        self.out[start:end] = fill_string(raw)

    def mask_fragments(self, *, wants_json: bool) -> None:
        texts: dict[tuple[object, ...], list[tuple[int, int]]] = {}
        for scope, key, start, end in self.fragments:
            texts.setdefault(_identity(scope, key, start), []).append((start, end))
        for (role, *_), spans in texts.items():
            fragments = [self.body[start:end] for start, end in spans]
            if role == "reasoning":
                masked = list(map(fill_string, fragments))
            else:
                masked = mask_fragments(fragments, only_if_json=role == "answer" and not wants_json)
            for (start, end), fragment in zip(spans, masked, strict=True):
                self.out[start:end] = fragment


def _identity(scope: _Scope, key: str, start: int) -> tuple[object, ...]:
    """The same for all fragments of one text: its role, its path, and the indexes on that path."""
    kind = scope.marks.get("type", b"")
    reasoning = b"reasoning" in kind or b"summary" in kind or scope.marks.get("thought") == b"true"
    role = "arguments" if key in _JSON_FIELDS or b"arguments" in kind else "reasoning" if reasoning else "answer"
    path: list[object] = [key]
    current: _Scope | None = scope
    while current:
        path += [current.key, *(current.marks.get(name, b"0") for name in _IDENTITY)]
        current = current.parent
    is_fragment = "delta" in path or "candidates" in path or (key in ("content", "response") and "choices" not in path)
    return role, None if is_fragment else start, *path


def _decode(raw: bytes) -> str:
    try:
        return str(parse_json(b'"' + raw + b'"'))
    except JSON_ERRORS:
        return " "  # matches no allow-list
