"""Facts from the few fields that a team's own logger writes. What it leaves out is not captured."""

from itertools import accumulate

from msgspec.structs import replace

from llmforensics.facts.model import ChoiceFacts, EventFacts, Facts, Finish, RequestFacts, TextFacts, ToolFacts
from llmforensics.privacy.labels import HIDDEN, label
from llmforensics.protocols.answer import Flaw, Usage
from llmforensics.protocols.errors import ProviderError, read_error
from llmforensics.protocols.finish import finish_kind
from llmforensics.protocols.routing import adapter_for_path
from llmforensics.trace import Trace
from llmforensics.tracefile.record import LoggedEvent, Record
from llmforensics.wire.body import BodyFacts
from llmforensics.wire.events import Framing


def logged_facts(record: Record, trace: Trace) -> Facts:
    protocol, logged = adapter_for_path(trace.address.path), record.events or []
    streamed = len(logged) != 1 if record.stream is None else record.stream
    framing: Framing = "json" if not streamed else "ndjson" if protocol and protocol.name == "ollama" else "sse"
    events = _event_facts(logged, framing)
    first = {event.kind: number for number, event in reversed(list(enumerate(logged)))}
    error = read_error({"error": record.error}) or (ProviderError() if "error" in first else None)
    answered = bool(first.keys() - {"keep_alive", "error", "broken"}) and (record.status or 0) < 300
    size = events.ends[-1] if logged else sum(trace.chunk_sizes or ())
    body = BodyFacts(wire_size=size, size=size, chunk_sizes=trace.chunk_sizes, blank=not size, bytes_examined=False)
    counted = record.input_tokens is not None or record.output_tokens is not None
    return Facts(
        protocol=protocol.name if protocol else None,
        request=RequestFacts(
            model=label(record.model),
            max_tokens=record.max_tokens,
            framing=framing if record.stream is not None else None,
        ),
        body=None if record.events is None or (record.status is None and not logged) else body,
        events=events,
        streamed=streamed,
        recognised=answered,
        choices=[_choice(record, logged, events, first.get("finish", len(logged) - 1))] if answered else [],
        usage=Usage(record.input_tokens, record.output_tokens) if counted else None,
        error=error and replace(error, message=None, event=first.get("error")),
        error_keeps_protocol=error is not None,
        ended="done" in first or (not streamed and bool(logged) and "broken" not in first),
        flaws=[Flaw("event_not_json", "the logger marked it as broken", first["broken"])] if "broken" in first else [],
    )


def _event_facts(logged: list[LoggedEvent], framing: Framing) -> EventFacts:
    def lengths(kind: str) -> list[int]:
        """An event of a kind has at least one character of it."""
        return [(1 if event.chars is None else event.chars) if event.kind == kind else 0 for event in logged]

    ends = list(accumulate(event.size for event in logged))
    events = EventFacts(
        framing=framing if logged else "empty",
        starts=[0, *ends][:-1],
        ends=ends,
        text_chars=lengths("text"),
        reasoning_chars=lengths("reasoning"),
        tool_chars=lengths("tool"),
    )
    for number, event in enumerate(logged):
        if event.kind != "text" and event.kind != "reasoning" and event.kind != "other":
            events.marks[number] = event.kind
    return events


def _choice(record: Record, logged: list[LoggedEvent], events: EventFacts, finish_event: int) -> ChoiceFacts:
    reason = record.finish_reason or ("unnamed" if events.marks.get(finish_event) == "finish" else None)
    tool_events = [number for number, event in enumerate(logged) if event.kind == "tool"]
    return ChoiceFacts(
        text_chars=sum(events.text_chars),
        reasoning_chars=sum(events.reasoning_chars),
        reasoned=any(events.reasoning_chars),
        tools=[ToolFacts(event=number, argument_chars=sum(events.tool_chars)) for number in tool_events[:1]],
        finishes=[Finish(label(reason) or HIDDEN, finish_kind(reason), finish_event)] if reason else [],
        text=TextFacts(blank=not any(events.text_chars), examined=False),
    )
