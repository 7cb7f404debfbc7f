"""A synthetic call on its way to being a Trace. It is built in three stages, and a fault may change any of them."""

import json
from random import Random
from typing import Any, Literal

from msgspec import Struct

from llmforensics.trace import How

Stage = Literal["answer", "events", "wire"]
Ending = Literal["stop", "tool", "length", "filtered", "error", "paused"]
Document = dict[str, Any]


class Event(Struct):
    data: Any  # a document, or text that stands in its place
    name: str | None = None


class Tool(Struct):
    id: str
    arguments: str  # JSON text, which a fault may break
    name: str = "get_tide"

    @property
    def fragments(self) -> list[str]:
        return [self.arguments[start : start + 7] for start in range(0, len(self.arguments), 7)]


class Draft(Struct, kw_only=True):
    protocol: str
    stream: bool
    dice: Random
    id: str

    # The answer stage: what is asked, and what the model says.
    model: str
    answered_by: str
    limit: int = 1024
    schema: Document | None = None
    offers_tools: bool = False
    stop: list[str] = []
    reasoning: list[str] = []
    text: list[str] = []
    refusal: str | None = None
    tools: list[Tool] = []
    finish: Ending | None = "stop"

    # The events stage: the same in the protocol's words.
    method: str = "POST"
    path: str = ""
    request: Document = {}
    events: list[Event] = []

    # The wire stage: bytes and times.
    status: int | None = 200
    headers: dict[str, str] = {}
    chunks: list[bytes] = []
    headers_at: float = 0.04
    gaps: list[float] = []  # before each chunk
    silence: float = 0.0  # after the last
    ending: How | None = "complete"
    body_captured: bool = True

    @property
    def output_tokens(self) -> int:
        return len(self.reasoning) + len(self.text) + sum(len(tool.fragments) for tool in self.tools)

    def replace_body(self, body: bytes | Document, media_type: str = "application/json") -> None:
        self.chunks, self.gaps = [body if isinstance(body, bytes) else compact(body)], [0.0]
        self.headers["content-type"] = media_type

    def keep_chunks(self, number: int) -> None:
        del self.chunks[number:], self.gaps[number:]

    def rechunk(self, chunks: list[bytes]) -> None:
        """New boundaries over the same stretch of time."""
        first, rest = self.gaps[0], sum(self.gaps[1:])
        self.chunks, self.gaps = chunks, [first] + [rest / max(len(chunks) - 1, 1)] * (len(chunks) - 1)


def compact(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
