"""The text that a view may quote beside a diagnosis."""

from collections.abc import Iterator

from llmforensics.diagnosis import Diagnosis
from llmforensics.privacy.labels import printable

STATE_WORDS = {
    "passed": "passed",
    "warned": "warned",
    "failed": "FAILED",
    "not_captured": "not captured",
    "not_judged": "not judged",
}
_LONGEST_QUOTE = 400
_CONTEXT = 60  # bytes shown before a narrow range


def quotes(d: Diagnosis, *, show_error: bool = False) -> Iterator[tuple[str, str]]:
    """Labelled quotations. Without `show_text` there are none, but for the provider's message if `show_error`."""
    error = d.content.answer.error
    if error and error.message and (show_error or d.show_text):
        yield "Provider says", _shorten(error.message)
    if not d.show_text:
        return
    if d.cause and d.cause.start is not None and d.cause.end is not None and d.content.body:
        start, end = d.cause.start, d.cause.end
        if end - start < 8:
            start, end = max(start - _CONTEXT, 0), end + _CONTEXT
        yield "Bytes", _shorten(d.content.body[start:end].decode(errors="backslashreplace"))
    if d.content.schema_message:
        yield "Schema", _shorten(d.content.schema_message)
    if d.text:
        yield "Text", "\n".join(map(printable, d.text.split("\n")))


def _shorten(text: str) -> str:
    half = _LONGEST_QUOTE // 2
    return printable(text if len(text) <= _LONGEST_QUOTE else f"{text[:half]} [...] {text[-half:]}")
