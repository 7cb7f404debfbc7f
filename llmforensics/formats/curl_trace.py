"""`curl --trace FILE --trace-time`: raw bytes with the time of each read, the request, and how it ended."""

import re
from collections.abc import Iterator
from datetime import timedelta

from msgspec import Struct

from llmforensics.formats.common import CaptureError, parse_head, status_of
from llmforensics.formats.endings import classify
from llmforensics.trace import Ending, Headers, How, Phases, Trace, content_length, header_value, http_date
from llmforensics.wire.chunked import dechunk, is_chunked

_STAMP = rb"(?:(\d\d):(\d\d):(\d\d\.\d+) )?(?:\[([\dx]+)-[\dx]+\] )?"
_BLOCK = (
    rb"(?:=>|<=) ((?:Send|Recv) (?:header|data|SSL data)), (\d{1,12}) bytes \(0x\w+\)\r?\n((?:[0-9a-f]{4,}: .*\n?)*)"
)
# With `--trace -` the body is mixed in, so a stamped record may begin in the middle of a line.
_RECORD = re.compile(rb"(?m)(?:^|(?=\d\d:\d\d:\d\d\.\d{6} ))" + _STAMP + rb"(?:" + _BLOCK + rb"|(?:== Info:|\*) (.*))")
_SIGNATURE = re.compile(
    rb"(?m)^"
    + _STAMP
    + rb"(?:=> Send (?:header|SSL data), \d+ bytes|== Info: )|^\d\d:\d\d:\d\d\.\d{6} (?:\[\S+\] )?\* "
)
_HEX_COLUMNS = re.compile(rb"(?m)^[0-9a-f]{4,}: (.{0,48})")
_CLOSED = re.compile(r"left intact|closing connection|shutting down connection|^closed connection", re.IGNORECASE)
_CONNECTED = ("Connected to", "Established connection")
_DAY = 86400


class _Record(Struct):
    time: float | None
    kind: str  # "Send header", "Recv data" and so on, or "Info"
    data: bytes = b""
    words: str = ""


class _Exchange:
    """The records of one request and its response."""

    def __init__(self, began: float | None) -> None:
        self.began = began
        self.request_head = self.response_head = b""
        self.request_data: list[bytes] = []
        self.reads: list[bytes] = []
        self.read_times: list[float | None] = []
        self.times: dict[str, float | None] = {}
        self.error: How | None = None
        self.closed = self.secure = False

    @property
    def answered(self) -> bool:
        return "headers" in self.times

    def add(self, record: _Record) -> None:
        time = None if record.time is None or self.began is None else round(record.time - self.began, 6)
        if not self.closed and self.error is None:
            self.times["total"] = time
        if record.kind == "Info":
            self._add_words(record.words, time)
        elif record.kind == "Send header":
            self.request_head += record.data
            self.error, self.closed = None, False  # an address that failed before this one worked
        elif record.kind == "Send data":
            self.request_data.append(record.data)
        elif record.kind == "Recv header" and not self.answered:
            self._add_header_line(record.data, time)
        elif record.kind == "Recv data" and record.data:
            self.reads.append(record.data)
            self.read_times.append(time)

    def _add_words(self, words: str, time: float | None) -> None:
        if words.startswith(_CONNECTED):
            self.times.setdefault("connect", time)
        elif words.startswith("SSL connection using"):
            self.secure, self.times["tls"] = True, time
        elif _CLOSED.search(words):
            self.closed = True
        # Other lines repeat headers, URLs and certificates, whose words mean nothing here.
        elif not self.closed and not re.match(r"\[HTTP|h2|\s|Issue another", words):
            self.error = self.error or classify(words)

    def _add_header_line(self, line: bytes, time: float | None) -> None:
        if line.startswith(b"HTTP/"):  # curl 7 logs no blank line after a 100 Continue
            self.response_head = b""
        self.response_head += line
        if self.response_head.endswith((b"\n\r\n", b"\n\n")):
            status = status_of(parse_head(self.response_head)[0]) or 0
            if status // 100 == 2 and self.request_head.startswith(b"CONNECT "):
                self.request_head = self.response_head = b""
            elif status // 100 == 1:
                self.response_head = b""
            else:
                self.times["headers"] = time


def recognises(data: bytes) -> bool:
    return bool(_SIGNATURE.search(data, 0, 65536)) and not data.lstrip().startswith((b"{", b"HTTP/"))


def read(data: bytes) -> Iterator[Trace | CaptureError]:
    transfers: dict[bytes | None, list[_Exchange]] = {}
    damage = None
    try:
        for transfer, record in _records(data):
            exchanges = transfers.setdefault(transfer, [])
            if not exchanges or _begins_another(exchanges[-1], record):
                exchanges.append(_Exchange(record.time))
                exchanges[-1].secure = len(exchanges) > 1 and exchanges[-2].secure and "Trying" not in record.words
            exchanges[-1].add(record)
    except CaptureError as error:
        damage = error
    traces = [
        _trace(exchange)
        for group in transfers.values()
        for exchange in group
        if exchange.request_head or exchange.error
    ]
    yield from traces
    if damage or not traces:
        yield damage or CaptureError("this curl trace stops before any request was sent")


def _records(data: bytes) -> Iterator[tuple[bytes | None, _Record]]:
    days, previous = 0, 0.0
    for match in _RECORD.finditer(data):
        hours, minutes, seconds, transfer, kind, size, dump, words = match.groups()
        time = None
        if hours:
            time = int(hours) * 3600 + int(minutes) * 60 + float(seconds) + days * _DAY
            if time < previous - _DAY / 2:  # the stamps have no date
                days, time = days + 1, time + _DAY
            previous = time = max(time, previous)
        if kind is None:
            if transfer != b"x":
                yield transfer, _Record(time, "Info", words=words.decode(errors="replace").rstrip())
        elif b"SSL" not in kind:
            yield transfer, _Record(time, kind.decode(), _undump(dump, int(size), data, match.start()))


def _undump(dump: bytes, size: int, data: bytes, offset: int) -> bytes:
    try:
        block = bytes.fromhex(b" ".join(_HEX_COLUMNS.findall(dump)).decode())
    except ValueError:
        block = None
    if block is not None and len(block) == size:
        return block
    if re.match(rb"0000: [A-Z]+ ", dump):
        raise CaptureError("this is curl's --trace-ascii, which loses bytes; capture with --trace FILE --trace-time")
    line = data.count(b"\n", 0, offset) + 1
    raise CaptureError(f"this curl trace is cut short or damaged in the block at line {line}")


def _begins_another(current: _Exchange, record: _Record) -> bool:
    over = current.closed or current.answered
    if record.kind == "Send header":
        return current.request_head.endswith(b"\r\n\r\n")
    starts = record.words.lstrip().startswith(("Trying", "Could not resolve", "Re-using", "Reusing"))
    return over and starts


def _trace(exchange: _Exchange) -> Trace:
    request_line, request_headers = parse_head(exchange.request_head)
    method, target, *_ = (*request_line.split(" "), "")
    sent = bool(target) and method != "CONNECT"
    origin = f"{'https' if exchange.secure else 'http'}://{header_value(request_headers, 'host') or ''}"
    status_line, headers = parse_head(exchange.response_head)
    status = status_of(status_line) if exchange.answered else None
    reads, body_whole = _without_framing(exchange.reads, headers)
    request_reads, _ = _without_framing(exchange.request_data, request_headers)
    arrivals = [(len(read), time) for read, time in zip(reads, exchange.read_times, strict=True) if read]
    ending = _ending(exchange, status, body_whole=body_whole)
    skipped_body = not reads and (status or 0) >= 300  # curl does not read it under --location or --fail
    date, waited = http_date(header_value(headers, "date")), exchange.times.get("headers")
    return Trace(
        format="curl-trace",
        started=date and date - timedelta(seconds=round(waited or 0)),
        method=method if sent else None,
        url=(origin + target if target.startswith("/") else target) if sent else None,
        request_headers=request_headers if sent else None,
        request_body=b"".join(request_reads) if sent else None,
        status=status,
        headers=headers if status else None,
        body=b"".join(reads) if status and not skipped_body else None,
        chunk_sizes=[size for size, _ in arrivals] if status else None,
        chunk_times=[time or 0.0 for _, time in arrivals] if status and exchange.began is not None else None,
        phases=Phases(**exchange.times),
        ending=ending,
        partial=None
        if ending
        else "the trace stops while the call is in flight (curl was stopped, or the file is cut)",
    )


def _without_framing(reads: list[bytes], headers: Headers) -> tuple[list[bytes], bool | None]:
    """The payload of each read, and whether the framing shows the body whole (None if it cannot show that)."""
    if "chunked" in (header_value(headers, "transfer-encoding") or "").lower() and is_chunked(b"".join(reads[:20])):
        return dechunk(reads)
    length = content_length(headers)
    return reads, None if length is None else sum(map(len, reads)) >= length


def _ending(exchange: _Exchange, status: int | None, *, body_whole: bool | None) -> Ending | None:
    if exchange.error:
        return Ending(exchange.error)
    if status and (body_whole or (exchange.closed and body_whole is None)):
        return Ending("complete")
    return Ending("early_close") if exchange.closed else None
