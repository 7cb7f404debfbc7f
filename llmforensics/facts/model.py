"""The facts themselves. They serialise as JSON and hold no prompt, answer or other free text.

Trace files store them, so the rule of tracefile/record.py holds here too: only add fields, with defaults.
"""

from typing import Literal

from msgspec import Struct

from llmforensics.protocols.answer import Flaw, Mark, Usage
from llmforensics.protocols.errors import ProviderError
from llmforensics.protocols.finish import FinishKind
from llmforensics.wire.body import BodyFacts
from llmforensics.wire.events import Framing, Span


class RequestFacts(Struct, kw_only=True, omit_defaults=True):
    body: Literal["json", "other"] | None = None
    size: int | None = None
    framing: Framing | None = None  # what the caller's parser expects
    model: str | None = None
    messages: int | None = None
    max_tokens: int | None = None
    stop_strings: int = 0
    tools: int = 0
    tool_forced: bool = False
    wants_usage: bool = False
    wants_json: bool = False
    schema_enforced: bool = True


class Loop(Struct, frozen=True):
    at: int
    unit: int  # its length in characters
    repeats: int


class TextFacts(Struct, kw_only=True, omit_defaults=True):
    """What an answer's text shows. The integers are character positions in it."""

    examined: bool = True  # false if only its length was logged
    blank: bool = False
    json: Literal["valid", "wrapped", "malformed"] | None = None  # only if JSON was asked for
    schema: Literal["valid", "violated", "unchecked"] | None = None
    schema_rule: str | None = None
    loop: Loop | None = None
    garbled: tuple[Literal["replacement", "surrogate", "mojibake"], int] | None = None
    cumulative: bool = False
    leaked_stop: tuple[Literal["token", "string"], int] | None = None
    think_tags: Literal["paired", "nothing_after", "unopened", "unclosed"] | None = None
    tool_markup: int | None = None


class ToolFacts(Struct, kw_only=True, omit_defaults=True):
    index: int = 0
    event: int
    id: str | None = None
    needs_id: bool = False
    named: bool = True
    argument_chars: int = 0
    arguments: Literal["valid", "empty", "cut", "several", "not_object", "invalid"] | None = None


class Finish(Struct, frozen=True):
    value: str | int
    kind: FinishKind
    event: int


class ChoiceFacts(Struct, kw_only=True, omit_defaults=True):
    index: int = 0
    text_chars: int = 0
    reasoning_chars: int = 0
    refusal_chars: int = 0
    reasoned: bool = False
    other_output: bool = False
    server_tools: bool = False
    text_field_seen: bool = False
    role_missing: bool = False
    tools: list[ToolFacts] = []
    finishes: list[Finish] = []
    text: TextFacts

    @property
    def finish(self) -> Finish | None:
        return self.finishes[-1] if self.finishes else None

    @property
    def has_answer(self) -> bool:
        visible = not self.text.blank and self.text.think_tags not in ("nothing_after", "unclosed")
        return bool(visible or self.tools or self.refusal_chars or self.other_output)


class EventFacts(Struct, kw_only=True, omit_defaults=True):
    """The event list, as columns."""

    framing: Framing = "empty"
    starts: list[int] = []
    ends: list[int] = []
    names: dict[int, str] = {}
    marks: dict[int, Mark] = {}
    text_chars: list[int] = []
    reasoning_chars: list[int] = []
    tool_chars: list[int] = []
    comments: list[Span] = []
    cut: bool = False  # the body stops inside an event or document

    def __len__(self) -> int:
        return len(self.ends)

    def kind(self, event: int) -> str:
        mark = self.marks.get(event)
        if mark in (None, "usage", "tool"):
            if self.text_chars[event] and mark != "tool":
                return "text"
            if self.reasoning_chars[event] and mark != "tool":
                return "reasoning"
        return mark or "other"


class Facts(Struct, kw_only=True, omit_defaults=True):
    protocol: str | None = None
    request: RequestFacts
    body: BodyFacts | None = None
    events: EventFacts
    streamed: bool = False
    recognised: bool = False  # some event had the protocol's shape
    response_id: str | None = None
    model: str | None = None
    fingerprint: str | None = None
    choices: list[ChoiceFacts] = []
    usage: Usage | None = None
    error: ProviderError | None = None
    error_keeps_protocol: bool = False
    blocked: Finish | None = None  # the prompt was refused
    ended: bool = False  # the end marker, or the end of a whole document, arrived
    end_marker: str | None = None  # what this stream should send after its finish reason
    has_tool_finish: bool = False
    flaws: list[Flaw] = []

    @property
    def finished(self) -> bool:
        """Whether the answer says, in any way, that it is over."""
        every_choice = bool(self.choices) and all(choice.finishes for choice in self.choices)
        return self.ended or every_choice or self.blocked is not None
