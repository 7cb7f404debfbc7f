"""Error objects, in the shapes that providers and gateways use, and what kind of error each is."""

import re
from typing import Any, Literal

from msgspec import Struct

from llmforensics.privacy.labels import label
from llmforensics.protocols.lookup import dig, objects, string

ErrorKind = Literal["quota", "auth", "context_length", "filtered", "rate_limit", "not_found", "server", "request"]

# First match wins. These codes name one cause.
_TELLING_CODES: dict[ErrorKind, str] = {
    "quota": r"(insufficient|current)_(user_)?quota|billing|credit|balance"
    r"|spend_limit|usage_limit|budget_exceeded|perday|^402$",
    "auth": r"api_key|authentication|unauthenticated|unauthorized|permission|^401$",
    "context_length": r"context_(length|size|window)|too_many_prompt_tokens|request_too_large|^413$",
    "filtered": r"content_filter|content_policy",
    "rate_limit": r"rate_?limit|slow_down|resource_exhausted|too_many_requests",
    "not_found": r"not_?found",
}
_MESSAGES: dict[ErrorKind, str] = {
    "quota": r"credit balance|insufficient (balance|credit|funds)|out of credits?|(usage|spend(ing)?|key) limits?"
    r"|exceeded your current quota",
    "filtered": r"was flagged|requires moderation|content (management )?policy",
    "auth": r"(incorrect|invalid) api.key|api.key (is )?(not valid|invalid|expired)",
    "context_length": r"context (length|size|window)|(prompt|input) (is )?too long|input token count",
}
# These only say which side is at fault, so the message goes first.
_VAGUE_CODES: dict[ErrorKind, str] = {
    "rate_limit": r"^429$",
    "server": r"overloaded|server_error|api_error|internal|unavailable|timeout|deadline|^5\d\d$",
    "request": r"invalid|bad_?request|^4\d\d$",
}


class ProviderError(Struct, kw_only=True, omit_defaults=True):
    message: str | None = None  # prose, which may quote the prompt; the facts drop it
    type: str | None = None
    code: str | None = None
    param: str | None = None
    kind: ErrorKind | None = None
    retry_after: float | None = None
    # object: {"error": {...}}. string: {"error": "..."}. flat: the fields stand at the top level.
    shape: Literal["object", "string", "flat"] = "object"
    event: int | None = None


def read_error(document: Any, *, certain: bool = False) -> ProviderError | None:
    """The error in a document that holds no answer. `certain` says that its context marks it as one."""
    inner = dig(document, "error") or next(iter(objects(dig(document, "errors"))), None)
    if isinstance(inner, dict):
        # Some servers fill every field with its zero value.
        return _build(inner, inner.get("message"), "object") if any(inner.values()) else None
    if isinstance(inner, str):
        return _build(document, inner, "string")
    if not isinstance(document, dict):
        return _build({}, document, "flat") if certain else None
    if dig(document, "base_resp", "status_code"):
        return _build(document["base_resp"], document["base_resp"].get("status_msg"), "flat")
    message = next(filter(None, map(document.get, ("message", "msg", "detail", "error_msg", "errorMessage"))), None)
    marked = inner or "error" in (document.get("type"), document.get("object"), document.get("status"))
    only_complains = message and not any(isinstance(value, dict) and value for value in document.values())
    if certain or marked or (only_complains and document.get("success") is not True):
        return _build(document, message, "flat")
    return None


def _build(fields: dict[str, Any], message: object, shape: Literal["object", "string", "flat"]) -> ProviderError:
    details = objects(fields.get("details"))
    error = ProviderError(
        message=str(message) if message else None,
        type=label(fields.get("type") or fields.get("status")),
        code=label(fields.get("code") or fields.get("status_code") or fields.get("error_code")),
        param=label(fields.get("param")),
        shape=shape,
    )
    named = [error.type, error.code, dig(fields, "details", "error_code"), *(item.get("reason") for item in details)]
    named += [violation.get("quotaId") for item in details for violation in objects(item.get("violations"))]
    codes = [code.lower() for code in named if isinstance(code, str)]
    prose = [(error.message or "").lower()]
    error.kind = _match(_TELLING_CODES, codes) or _match(_MESSAGES, prose) or _match(_VAGUE_CODES, codes)
    for item in details:
        if delay := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)s", string(item.get("retryDelay")) or ""):
            error.retry_after = float(delay[1])
    return error


def _match(patterns: dict[ErrorKind, str], texts: list[str]) -> ErrorKind | None:
    return next((kind for kind, pattern in patterns.items() if any(re.search(pattern, text) for text in texts)), None)
