"""Facts about JSON that the model wrote: a JSON answer against its schema, and tool arguments."""

import re
from typing import Any, Literal

from llmforensics.wire.documents import JSON_ERRORS, is_json, parse_json, scan_documents

_FENCED = re.compile(r"```\w*(.*?)```", re.DOTALL)


def json_state(text: str) -> Literal["valid", "wrapped", "malformed"]:
    if is_json(text):
        return "valid"
    text = text.rpartition("</think>")[2]
    candidates = [text, *_FENCED.findall(text)[:3]]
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
        errors = kind(schema, registry=referencing.Registry()).iter_errors(parse_json(text))
        error = next(errors, None)
    except Exception:  # the schema comes from the capture, and a broken one can make the validator raise anything
        return "unchecked", None, None
    if error is None:
        return "valid", None, None
    return "violated", str(error.validator), f"{error.json_path}: {error.message}"


def arguments_state(text: str) -> Literal["valid", "empty", "cut", "several", "not_object", "invalid"]:
    if not text.strip():
        return "empty"
    try:
        return "valid" if isinstance(parse_json(text), dict | None) else "not_object"
    except JSON_ERRORS:
        scan = scan_documents(text.encode(errors="replace"))
        return "several" if len(scan.documents) > 1 else "cut" if scan.cut else "invalid"
