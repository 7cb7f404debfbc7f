"""Do the bytes frame into whole events? The reader has noted most faults already, as flaws."""

from collections.abc import Iterator
from operator import sub

from llmforensics.checks.finding import Case, Finding, Seen, count, found
from llmforensics.checks.media_type import FRAMING_NAMES

LARGE_EVENT = 128 * 1024


def check(case: Case) -> Iterator[Finding]:
    facts, events = case.facts, case.facts.events
    if facts.body is None or events.framing in ("empty", "html"):
        return
    whole_body = {"start": 0, "end": facts.body.size}
    if events.framing == "text":
        expects_stream = facts.request.framing in ("sse", "ndjson", "array")
        yield found("no_events" if expects_stream else "json_invalid", "the body is neither JSON nor SSE", **whole_body)
    elif facts.streamed and len(events) == _keep_alive_events(case) and not events.cut:
        keep_alives = len(events) + len(events.comments)
        yield found("no_events", f"it has {count(keep_alives, 'keep-alive')} and no data", **whole_body)
    if events.framing in ("sse", "ndjson") and facts.body.size > LARGE_EVENT:
        sizes = list(map(sub, events.ends, events.starts))
        if (largest := max(sizes, default=0)) > LARGE_EVENT:
            yield found("event_too_large", f"it is {largest:,} bytes", event=sizes.index(largest))


def describe(case: Case) -> Seen:
    events = case.facts.events
    if events.framing in ("empty", "html", "text"):
        return Seen("there are no events to read", "not_judged")
    if events.framing == "json":
        return Seen("one JSON document")
    keep_alives = _keep_alive_events(case) + len(events.comments)
    text = f"{count(len(events), 'event')} in {FRAMING_NAMES[events.framing]}"
    return Seen(text + (f", {count(keep_alives, 'keep-alive')}" if keep_alives else ""))


def _keep_alive_events(case: Case) -> int:
    return list(case.facts.events.marks.values()).count("keep_alive")
