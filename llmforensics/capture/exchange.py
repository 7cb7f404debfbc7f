"""One exchange while it happens. There is no I/O here, so sync and async clients of httpx and httpx2 share it."""

import socket
import ssl
from collections.abc import Iterable
from contextvars import ContextVar
from datetime import UTC, datetime
from time import perf_counter
from typing import Any, NamedTuple

from msgspec.structs import replace

from llmforensics.capture.recorder import Recorder
from llmforensics.checks.timing import BURST_GAP
from llmforensics.facts.derive import request_facts
from llmforensics.formats.common import make_headers
from llmforensics.privacy.labels import HIDDEN, label
from llmforensics.protocols.routing import is_llm_call
from llmforensics.trace import TRACE_ID_HEADER, Ending, Headers, How, Phases, Trace
from llmforensics.tracefile.convert import new_id

_REDIRECTED = "llmforensics.redirected"  # httpx copies a request's extensions to its redirect
_RETRY_WINDOW = 300  # seconds within which the same request, after a failure, is taken for a retry
_PHASES = {"connection.connect_tcp.complete": "connect", "connection.start_tls.complete": "tls"}
_BY_NAME: dict[str, How] = {
    "PoolTimeout": "pool",
    "WriteTimeout": "send",
    "WriteError": "send",
    "ReadError": "reset",
    "RemoteProtocolError": "early_close",
    "ProxyError": "connect",
    "CancelledError": "closed",
    "Cancelled": "closed",
    "KeyboardInterrupt": "closed",
}


class _Attempt(NamedTuple):
    call_id: str
    number: int
    request: int  # a hash of its URL and body
    failed_at: float | None = None


# SDKs retry in the thread or task that made the first attempt.
_last_attempt: ContextVar[_Attempt | None] = ContextVar("llmforensics_last_attempt", default=None)


def begin(recorder: Recorder, request: Any, base_url: str | None) -> "Exchange | None":
    """None if the request is not an LLM call."""
    trace = Trace(
        format="recorder",
        started=datetime.now(UTC),
        method=request.method,
        url=str(request.url),
        request_body=getattr(request, "_content", None),  # absent for an upload that is streamed
    )
    if _REDIRECTED not in request.extensions and not is_llm_call(trace):
        return None
    return Exchange(recorder, request, trace, base_url)


class Exchange:
    def __init__(self, recorder: Recorder, request: Any, trace: Trace, base_url: str | None) -> None:
        self.recorder, self.request, self.name = recorder, request, new_id()
        self.chunks: list[bytes] = []
        self.times: list[float] = []
        self.pauses: list[tuple[int, float]] = []
        self.phases: dict[str, float] = {}
        self.room, self.step, self.over = recorder.max_bytes, "", False
        self.follows_redirect = _REDIRECTED in request.extensions
        self.attempt = request.extensions.pop(_REDIRECTED, None) or _attempt(
            request, hash((trace.url, trace.request_body))
        )
        _last_attempt.set(self.attempt)
        # An id that came from an earlier hop is kept; one that a redirect copied from our own is not.
        received = None if self.follows_redirect else label(request.headers.get(TRACE_ID_HEADER))
        trace_id = received if received and received != HIDDEN else self.name
        if recorder.send_trace_id:
            request.headers[TRACE_ID_HEADER] = trace_id
        labels = replace(
            recorder.labels,
            trace_id=trace_id,
            call_id=self.attempt.call_id,
            attempt=self.attempt.number,
            base_url=base_url,
        )
        self.trace = replace(trace, labels=labels, request_headers=_headers(request.headers.raw))
        self.asked = request_facts(trace)
        self._note_unfinished()
        self.began = perf_counter()

    def on_step(self, name: str) -> None:
        """Called with each event of httpcore's `trace` extension."""
        if name.endswith(".started"):
            self.step = name
        elif name in _PHASES:
            self.phases[_PHASES[name]] = self._now()

    def on_response(self, response: Any) -> None:
        self.phases["headers"] = self._now()
        self.trace = replace(self.trace, status=response.status_code, headers=_headers(response.headers.raw))
        if response.has_redirect_location:
            self.request.extensions[_REDIRECTED] = self.attempt
        elif response.status_code >= 400:
            self._remember_failure()
        self._note_unfinished()
        self.released = perf_counter()

    def on_chunk(self, chunk: bytes, asked: float) -> None:
        """`asked` is when the caller came back for more."""
        now, room = perf_counter(), self.room
        if chunk and room > 0:
            if asked - self.released > BURST_GAP:
                self.pauses.append((len(self.times), round(asked - self.released, 6)))
            self.chunks.append(chunk[:room])  # no copy is made of a chunk that fits
            self.times.append(now - self.began)
        self.room = room - len(chunk)
        self.released = now

    def on_error(self, error: BaseException) -> None:
        if self.trace.status is None:
            self._remember_failure()
        self.finish(Ending(self._classify(error), type(error).__name__))

    def finish(self, ending: Ending) -> None:
        if self.over:
            return
        self.over = True
        with self.recorder.shield:
            trace = replace(self.trace, phases=Phases(**self.phases, total=self._now()), ending=ending)
            if trace.status is not None:
                trace = replace(
                    trace,
                    body=b"".join(self.chunks),
                    chunk_sizes=list(map(len, self.chunks)),
                    chunk_times=self.times,
                    reader_pauses=self.pauses,
                    partial=f"it stops at the recorder's limit of {self.recorder.max_bytes:,} bytes"
                    if self.room < 0
                    else None,
                )
            if self.recorder.stopping and ending.how == "closed":
                trace = replace(trace, ending=None, partial="the recording proxy was stopped during the call")
            self.chunks = []
            # A retry or a redirect's target tells how a kept failure came out.
            self.recorder.finish(self.name, trace, always_keep=self.follows_redirect or self.attempt.number > 0)

    def _note_unfinished(self) -> None:
        partial = "the call is unfinished: it is still in flight, or its process was killed"
        self.recorder.note_unfinished(
            self.name, replace(self.trace, request_body=None, phases=Phases(**self.phases), partial=partial), self.asked
        )

    def _remember_failure(self) -> None:
        _last_attempt.set(self.attempt._replace(failed_at=perf_counter()))

    def _now(self) -> float:
        return round(perf_counter() - self.began, 6)

    def _classify(self, error: BaseException) -> How:
        name = type(error).__name__
        if name in ("ConnectError", "ConnectTimeout"):
            causes = list(_causes(error))
            if "start_tls" in self.step or any(isinstance(cause, ssl.SSLError) for cause in causes):
                return "tls"
            return "dns" if any(isinstance(cause, socket.gaierror) for cause in causes) else "connect"
        if name == "ReadTimeout":
            return "timeout" if self.trace.status is None else "idle_timeout"
        return _BY_NAME.get(name, "error")


def _attempt(request: Any, fingerprint: int) -> _Attempt:
    """openai and anthropic count their retries in a header; for others, the same request after a failure is one."""
    last, counted = _last_attempt.get(), request.headers.get("x-stainless-retry-count", "")
    number = int(counted) if counted.isdecimal() and len(counted) < 6 else None
    just_failed = last is not None and last.failed_at is not None and perf_counter() - last.failed_at < _RETRY_WINDOW
    if last and last.request == fingerprint and (just_failed if number is None else number):
        return _Attempt(last.call_id, number or last.number + 1, fingerprint)
    return _Attempt(new_id(), number or 0, fingerprint)


def _headers(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    return make_headers((name.decode("latin-1"), value.decode("latin-1")) for name, value in raw)


def _causes(error: BaseException | None) -> Iterable[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
