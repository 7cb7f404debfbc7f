"""How to describe and answer a provider's error, whether it came with an error status or inside a 200."""

from typing import Any

from llmforensics.checks.catalogue import CODES
from llmforensics.protocols.errors import ErrorKind, ProviderError

_MEANING: dict[ErrorKind | None, str] = {
    "quota": "out of credit or quota",
    "auth": "the key was refused",
    "context_length": "the prompt is too long",
    "filtered": "blocked by a content filter",
}
_ADVICE_OF: dict[ErrorKind | None, str] = {
    "quota": "quota_exhausted",
    "auth": "auth_failed",
    "context_length": "bad_request",
    "filtered": "content_filtered",
    "rate_limit": "rate_limited",
    "not_found": "not_found",
    "server": "server_error",
    "request": "bad_request",
}


def describe_error(error: ProviderError) -> str:
    fields = (("type", error.type), ("code", error.code if error.code != error.type else None), ("param", error.param))
    named = ", ".join(f"{name} {value}" for name, value in fields if value)
    meaning = f" ({_MEANING[error.kind]})" if error.kind in _MEANING else ""
    return (f"an error with {named}" if named else "an error without type or code") + meaning


def advice_for(error: ProviderError) -> dict[str, Any]:
    if error.kind not in _ADVICE_OF:
        return {}
    row = CODES[_ADVICE_OF[error.kind]]
    too_long = error.kind == "context_length"
    action = "Shorten the prompt or its history, or use a model with a larger window." if too_long else row.action
    return {"owner": row.owner, "retry": row.retry, "action": action}
