"""The calls that checks make. The first one finds out how this endpoint wants to be asked."""

import time
from itertools import product
from typing import Any

from llmforensics.checks.fields import has_reasoned
from llmforensics.conformance.outcome import answered, hit_cap, is_refusal
from llmforensics.conformance.sending import Reply, send
from llmforensics.conformance.target import Target
from llmforensics.scenarios.draft import Document, compact

GREETING = "Say hello in one short sentence."
COUNTING = "Count from 1 to 20, separated by commas."
CHAT_PATH = "/v1/chat/completions"
_LONGEST_WAIT = 10  # seconds of Retry-After


class Session:
    def __init__(self, target: Target, cap: int, reasoning_cap: int) -> None:
        self.target, self.cap, self.reasoning_cap = target, cap, max(cap, reasoning_cap)
        self.cap_field = "max_tokens"
        self.temperature: int | None = 0  # so that tonight's outcomes can be compared with last night's
        self.reasons = False
        self.replies: list[Reply] = []
        self.used: list[Reply] = []  # by the check that is running
        self.shared: dict[bytes, Reply] = {}  # several checks read one call
        self._waiting_helps = True

    def begin(self) -> Reply:
        """A plain call. Some models refuse a temperature or `max_tokens`, and those that reason need room."""
        for self.cap_field, self.temperature in product(("max_tokens", "max_completion_tokens"), (0, None)):
            if (reply := self.call(GREETING)).trace.status not in (400, 422, 500):
                break
        if reply.facts.choices:
            choice = reply.facts.choices[0]
            starved = hit_cap(reply) and not choice.has_answer
            self.reasons = starved or has_reasoned(reply.facts, choice) or bool(choice.text.think_tags)
        if self.reasons:
            self.cap = self.reasoning_cap
            return self.call(GREETING)
        return reply

    def ask(self, prompt: str, **fields: Any) -> Reply:
        """As `call`, but it ends the check unless the model answered."""
        return answered(self.call(prompt, **fields))

    def call(self, prompt: str, *, fresh: bool = False, short: int | None = None, **fields: Any) -> Reply:
        """A field that is None is left out. `short` is a lower cap, which only a model that does not reason gets."""
        document = {
            "model": self.target.model,
            "messages": [{"role": "user", "content": prompt}],
            self.cap_field: min(short, self.cap) if short and not self.reasons else self.cap,
            "temperature": self.temperature,
        } | fields
        return self.send(CHAT_PATH, {name: value for name, value in document.items() if value is not None}, fresh=fresh)

    def send(self, path: str, document: Document | None = None, *, fresh: bool = False) -> Reply:
        key = compact(document or path)
        if not fresh and key in self.shared:
            self.used.append(self.shared[key])
            return self.shared[key]
        reply = self._send(path, document)
        if reply.cause and reply.cause.code == "rate_limited" and self._waiting_helps:
            wait = 1 if reply.cause.retry_after is None else reply.cause.retry_after
            if wait <= _LONGEST_WAIT:
                time.sleep(wait)
                reply = self._send(path, document)
                self._waiting_helps = reply.trace.status != 429
        if not fresh and (reply.trace.status == 200 or is_refusal(reply)):
            self.shared[key] = reply
        return reply

    def _send(self, path: str, document: Document | None) -> Reply:
        reply = send(self.target, path, document)
        self.replies.append(reply)
        self.used.append(reply)
        return reply
