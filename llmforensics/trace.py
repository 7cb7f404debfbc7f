"""The evidence model: what a capture holds about one HTTP exchange, and nothing derived from it.

None always means "not captured", which is different from empty. Times are seconds since the call began.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

# Names are lower case. A value is None when it was dropped on loading or redacted before.
Headers = tuple[tuple[str, str | None], ...]

# raw: the bytes of the wire. stored: a tool may have decoded or re-serialised them. pasted: a person may have too.
BodyForm = Literal["raw", "stored", "pasted"]

How = Literal[
    "complete",
    "dns",
    "connect",
    "tls",
    "reset",
    "early_close",
    "timeout",
    "idle_timeout",
    "cancel",
    "decoding",
    "error",
]


class Ending(Struct, frozen=True):
    """How the exchange ended, as the capturing tool saw it."""

    how: How
    code: str | None = None  # the tool's own name for the error, such as "net::ERR_ABORTED"


class Phases(Struct, frozen=True):
    """When each step of the exchange was over."""

    connect: float | None = None
    tls: float | None = None
    headers: float | None = None
    total: float | None = None


class Trace(Struct, frozen=True, kw_only=True):
    """One HTTP exchange. Its repr shows no prompt and no answer."""

    source: str = "<memory>"
    format: str = "trace"
    entry: int = 0  # position in the source file
    started: datetime | None = None

    method: str | None = None
    url: str | None = None
    request_headers: Headers | None = None
    request_body: bytes | None = None

    status: int | None = None
    headers: Headers | None = None
    body: bytes | None = None  # without HTTP chunk framing, perhaps still compressed
    body_form: BodyForm = "raw"
    chunk_sizes: Sequence[int] | None = None
    chunk_times: Sequence[float] | None = None
    phases: Phases = Phases()
    ending: Ending | None = None

    partial: str | None = None  # why the capture holds only a part of the call
    notes: tuple[str, ...] = ()  # what the loader assumed or undid
    redirect: Literal["followed", "followed_without_body"] | None = None
    llm_call: bool = True

    def header(self, name: str) -> str | None:
        """The value of a response header; repeated headers are joined with commas."""
        return header_value(self.headers, name)

    def header_date(self, name: str) -> datetime | None:
        return http_date(self.header(name))

    def lacks_header(self, name: str) -> bool:
        """Whether the capture proves that the response had no such header."""
        return self.headers is not None and all(key != name for key, _ in self.headers)

    @property
    def address(self) -> SplitResult:
        return urlsplit(self.url or "")

    @property
    def request_id(self) -> str | None:
        """The id to quote in a ticket: the server's, else the one that the client sent."""
        names = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
        values = (header_value(side, name) for side in (self.headers, self.request_headers) for name in names)
        return next(filter(None, values), None)

    @property
    def trace_id(self) -> str | None:
        """The trace id in the request's W3C traceparent header."""
        parts = (header_value(self.request_headers, "traceparent") or "").split("-")
        return parts[1] if len(parts) == 4 else None

    @property
    def synthetic(self) -> bool:
        """Whether this is a bundled sample, whose text is safe to show. Only the request can say so."""
        return header_value(self.request_headers, "x-llmforensics-sample") == "synthetic"

    def __repr__(self) -> str:
        size = "no body" if self.body is None else f"{len(self.body)} bytes"
        return f"<Trace {self.source!r} entry {self.entry}: {self.method!r} {self.url!r}, status {self.status}, {size}>"


def header_value(headers: Headers | None, name: str) -> str | None:
    values = [value for key, value in headers or () if key == name and value is not None]
    return ", ".join(dict.fromkeys(values)) if values else None


def http_date(text: str | None) -> datetime | None:
    if not text:
        return None
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    try:
        moment = parsedate_to_datetime(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
