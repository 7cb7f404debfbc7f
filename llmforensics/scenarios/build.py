"""Builds the trace of a healthy seeded call, and lets faults change it on the way."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from random import Random

from msgspec import Struct

from llmforensics.scenarios.draft import Draft, Event, Stage, compact
from llmforensics.scenarios.voices import VOICES
from llmforensics.trace import Ending, Labels, Phases, Trace

PROTOCOLS = tuple(VOICES)
_SENTENCES = (
    "A ship floats because it pushes aside its own weight of water.",
    "The hull is mostly air, so on average it is lighter than the sea.",
    "Add cargo, and it settles until the forces balance again.",
    "In salt water the same ship rides a little higher.",
    "Steel sinks as a lump, yet floats as a bowl.",
)
_CLOSING = [" ", "船", "能", "浮", "起来", "。", " ⚓", " 🚢"]


class Scenario(Struct, frozen=True, kw_only=True):
    """A change to a healthy call, and the diagnosis that it must get."""

    name: str
    story: str
    stage: Stage
    change: Callable[[Draft], None]
    verdict: str
    codes: tuple[str, ...]  # the cause first
    protocols: tuple[str, ...]
    stream: bool | None  # None if it fits streamed and plain calls alike
    budgets: dict[str, float] = {}


def words(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)


def frame(draft: Draft, event: Event) -> bytes:
    data = event.data.encode() if isinstance(event.data, str) else compact(event.data)
    if not draft.stream or draft.protocol == "ollama":
        return data + b"\n" * draft.stream
    name = f"event: {event.name}\n".encode() if event.name else b""
    return name + b"data: " + data + (b"\r\n\r\n" if draft.protocol == "gemini" else b"\n\n")


def build(scenarios: Sequence[Scenario], protocol: str, *, stream: bool, seed: int, model: str) -> Trace:
    name = "+".join(scenario.name for scenario in scenarios)
    dice = Random(f"{name} {protocol} {seed}")
    draft = Draft(
        protocol=protocol, stream=stream, dice=dice, id=dice.randbytes(4).hex(), model=model, answered_by=model
    )
    draft.text = words(" ".join([_SENTENCES[0], *dice.sample(_SENTENCES[1:], 2)])) + _CLOSING

    def apply(stage: Stage) -> None:
        for scenario in scenarios:
            if scenario.stage == stage:
                scenario.change(draft)

    apply("answer")
    draft.path, draft.request = VOICES[protocol].ask(draft)
    draft.events = list(VOICES[protocol].say(draft))
    apply("events")
    streamed_type = "application/x-ndjson" if protocol == "ollama" else "text/event-stream"
    draft.headers = {
        "content-type": streamed_type if draft.stream else "application/json",
        "x-request-id": f"req_{draft.id}",
    }
    draft.chunks = [frame(draft, event) for event in draft.events]
    draft.gaps = [dice.uniform(0.02, 0.05) if number else 0.25 for number in range(len(draft.chunks))]
    apply("wire")
    return _trace(draft, name)


def _trace(draft: Draft, name: str) -> Trace:
    answered = draft.status is not None
    captured = answered and draft.body_captured
    times = [round(time, 4) for time in accumulate(draft.gaps, initial=draft.headers_at)]
    arrivals = [(len(chunk), time) for chunk, time in zip(draft.chunks, times[1:], strict=True) if chunk]
    return Trace(
        source=f"scenario {name}",
        format="scenario",
        started=datetime(2026, 1, 1, 9, tzinfo=UTC) + timedelta(seconds=draft.dice.randrange(3600)),
        labels=Labels(trace_id=draft.dice.randbytes(16).hex()),
        method=draft.method,
        url=f"https://llm.example.com{draft.path}",
        request_headers=(("content-type", "application/json"), ("x-llmforensics-sample", "synthetic")),
        request_body=compact(draft.request) if draft.method == "POST" else b"",
        status=draft.status,
        headers=tuple(draft.headers.items()) if answered else None,
        body=b"".join(draft.chunks) if captured else None,
        chunk_sizes=[size for size, _ in arrivals] if captured else None,
        chunk_times=[time for _, time in arrivals] if captured else None,
        phases=Phases(0.01, 0.02, draft.headers_at if answered else None, round(times[-1] + draft.silence, 4)),
        ending=draft.ending and Ending(draft.ending),
        partial=None if draft.ending else "the call is still in flight",
    )
