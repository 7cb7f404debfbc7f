"""Sizes and keyed hashes that stand for a call's content. Hashing is slow, so it is done only when asked for."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct

from llmforensics.privacy.hashing import Hasher
from llmforensics.protocols.lookup import as_json, dig

_ROLES = ("system", "developer", "user", "assistant", "model", "tool", "function")
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SETTINGS = {
    name.replace("_", ""): name
    for name in ("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "seed", "n")
}


class Message(Struct, omit_defaults=True):
    chars: int
    hash: str
    role: str | None = None


class Digest(Struct, kw_only=True, omit_defaults=True):
    key_id: str | None = None
    request: str | None = None
    messages: list[Message] = []
    sampling: dict[str, float | str] = {}
    body: str | None = None
    chunks: list[str] | None = None
    events: list[str] | None = None  # of each event's data, so they match across framings and chunkings
    split_characters: list[int] | None = None  # the chunks that end inside a character


def digest_response(hasher: Hasher, body: bytes, chunk_ends: Sequence[int], payloads: list[bytes]) -> Digest:
    return Digest(
        key_id=hasher.key_id,
        body=hasher.one(body),
        chunks=hasher.each(body[start:end] for start, end in pairwise([0, *chunk_ends])),
        events=hasher.each(payloads),
        split_characters=[n for n, end in enumerate(chunk_ends) if 0 < end < len(body) and body[end] >> 6 == 0b10],
    )


def digest_request(hasher: Hasher, digest: Digest, body: bytes, document: dict[str, Any], messages: Any) -> None:
    digest.request = hasher.one(body)
    system = document.get("system") or document.get("instructions") or document.get("systemInstruction")
    listed = messages if isinstance(messages, list) else [{"role": "user", "content": messages}] if messages else []
    for message in [{"role": "system", "content": system}, *listed] if system else listed:
        text, role = as_json(dig(message, "content") or dig(message, "parts") or message), dig(message, "role")
        digest.messages.append(
            Message(len(text), hasher.one(text.encode(errors="replace")), role if role in _ROLES else None)
        )
    for group in (document, document.get("options"), document.get("generationConfig")):
        for key, value in group.items() if isinstance(group, dict) else ():
            if (
                (name := _SETTINGS.get(key.replace("_", "").lower()))
                and type(value) in (int, float)
                and abs(value) < 2**53
            ):
                digest.sampling[name] = value
    if (effort := document.get("reasoning_effort") or dig(document, "reasoning", "effort")) in _EFFORTS:
        digest.sampling["reasoning_effort"] = effort
