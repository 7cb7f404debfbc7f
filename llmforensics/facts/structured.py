"""Facts about JSON that the model wrote: a JSON answer against its schema, and tool arguments."""

import re
from collections.abc import Iterator
from functools import cache
from string import ascii_letters
from typing import Any, Literal

from llmforensics.wire.documents import JSON_ERRORS, is_json, parse_json, scan_documents

_PATTERN_SECONDS = 0.1  # a schema's pattern can take exponential time


def json_state(text: str) -> Literal["valid", "wrapped", "malformed"]:
    if is_json(text):
        return "valid"
    text = text.rpartition("</think>")[2]
    candidates = [text, *(fenced.lstrip(ascii_letters) for fenced in text.split("```", 6)[1:-1:2])]
    if opening := re.search(r"[{\[]", text):
        # From the first bracket to the last, so that a whole value inside broken JSON does not count.
        last = max(text.rfind("}"), text.rfind("]"))
        if not re.search(r'":|^\s*,', text[last + 1 :]):
            candidates.append(text[opening.start() : last + 1])
        if text[: opening.start()].strip() and '":' not in text[: text.find("{")]:
            candidates.append(text[text.find("{") : text.rfind("}") + 1])
    return "wrapped" if any(map(is_json, candidates)) else "malformed"


def check_schema(text: str, schema: Any) -> tuple[Literal["valid", "violated", "unchecked"], str | None, str | None]:
    """Return the outcome, the keyword that was broken, and a message that quotes the answer."""
    import jsonschema
    import referencing

    try:
        kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
        # With an empty registry, a remote $ref is never fetched.
        errors = _with_safer_keywords(kind)(schema, registry=referencing.Registry()).iter_errors(parse_json(text))
        error = next(errors, None)
    except Exception:  # the schema comes from the capture, and a broken one can make the validator raise anything
        return "unchecked", None, None
    if error is None:
        return "valid", None, None
    return "violated", str(error.validator), f"{error.json_path}: {error.message}"


@cache
def _with_safer_keywords(kind: Any) -> Any:
    from fractions import Fraction

    import jsonschema
    import regex

    def pattern(validator: Any, wanted: str, value: Any, schema: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not regex.search(wanted, value, timeout=_PATTERN_SECONDS):
            yield jsonschema.ValidationError(f"{value!r} does not match {wanted!r}")

    def multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):  # as floats, 19.99 is not
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    return jsonschema.validators.extend(kind, {"pattern": pattern, "multipleOf": multiple_of})  # type: ignore[no-untyped-call]


def arguments_state(text: str) -> Literal["valid", "empty", "cut", "several", "not_object", "invalid"]:
    if not text.strip():
        return "empty"
    try:
        return "valid" if isinstance(parse_json(text), dict | None) else "not_object"
    except JSON_ERRORS:
        scan = scan_documents(text.encode(errors="replace"))
        return "several" if len(scan.documents) > 1 else "cut" if scan.cut else "invalid"
