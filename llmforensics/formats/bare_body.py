"""A response body with no HTTP head. It may have been copied by hand, so what copying loses is put back."""

import re
from collections.abc import Iterator

from llmforensics.formats.endings import take_curl_error
from llmforensics.trace import Trace

_START = re.compile(
    rb"\s*(?:data:|event:|id:|retry:|error:|:|curl: \(\d+\) |<(?:!doctype html|html|head|body)\b)", re.IGNORECASE
)
_JSON_START = re.compile(rb"\s*(?:\[\s*)?\{")
_API_KEY = re.compile(
    rb'"(?:choices|candidates|promptFeedback|usageMetadata|stop_reason|done|output|usage|model|object|errors?|detail'
    rb'|message|msg)"\s*:'
)
_LOST_BLANK_LINE = re.compile(rb"(?m)^(data:.*[}\]] *(\r?\n))(?=data: ?[{\[]|event:)")
_LOST_ENDING = re.compile(rb"(?:\}|\[DONE\]) *(\r?\n)?\Z")
_ELLIPSIS = re.compile(rb"(?m)^[ \t]*(?:\.{3,}|\xe2\x80\xa6)[ \t]*(?:\r?\n|\Z)|(?:\.{3}|\xe2\x80\xa6)\s*\Z")


def recognises(data: bytes) -> bool:
    if _JSON_START.match(data):
        return bool(_API_KEY.search(data)) and b'"nbformat"' not in data
    return bool(_START.match(data))


def read(data: bytes) -> Iterator[Trace]:
    body, ending = take_curl_error(data)
    if ending and not body.strip() and ending.how in ("dns", "connect", "tls", "early_close", "timeout"):
        yield Trace(format="body", ending=ending)
        return
    body, omissions = _ELLIPSIS.subn(b"", body)
    body, restored = _LOST_BLANK_LINE.subn(rb"\1\2", body)
    if not ending and b"data:" in body and not _JSON_START.match(body) and (end := _LOST_ENDING.search(body[-200:])):
        body += end[1] or b"\n\n"
    yield Trace(
        format="body",
        body=body,
        body_form="pasted",
        ending=ending,
        partial="it is an excerpt, with dots for what was left out" if omissions else None,
        notes=("Blank lines were probably lost in copying, and were put back.",) if restored else (),
    )
