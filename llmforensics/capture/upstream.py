"""The proxy's connections to its upstream, as an httpx transport.

httpx's own transport runs Python code for every HTTP chunk. This one parses in C and hands over all that a read
brought, which is what lets the proxy keep up under load.
"""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Callable

import httptools
import httpx

_CONNECT_SECONDS = 30  # there is no read timeout: a model may think for as long as the client cares to wait
_IDLE_SECONDS = 4  # under the 5 s after which many servers drop an idle connection
_MOST_UNSENT_READS = 16
_MOST_HEAD_BYTES = 2**20


class UpstreamTransport(httpx.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self.idle: list[tuple[float, _Connection]] = []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection = self._reusable() or await self._connect(request)
        try:
            status = await connection.ask(request)
        except BaseException:
            connection.transport.abort()
            raise
        return httpx.Response(status, headers=connection.headers, stream=_Body(connection, self._release))

    async def aclose(self) -> None:
        while self.idle:
            self.idle.pop()[1].transport.abort()

    def _reusable(self) -> "_Connection | None":
        while self.idle:
            since, connection = self.idle.pop()
            if time.monotonic() - since < _IDLE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    def _release(self, connection: "_Connection") -> None:
        if connection.reusable and not connection.reads:
            self.idle.append((time.monotonic(), connection))
        else:
            connection.transport.abort()

    async def _connect(self, request: httpx.Request) -> "_Connection":
        async def report(step: str) -> None:
            if trace := request.extensions.get("trace"):
                await trace(f"connection.{step}", {})

        loop, host, secure = asyncio.get_running_loop(), request.url.raw_host.decode(), request.url.scheme == "https"
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                plain, connection = await loop.create_connection(
                    _Connection, host, request.url.port or (443 if secure else 80)
                )
                connection.transport = plain
                await report("connect_tcp.complete")
                if secure:
                    await report("start_tls.started")
                    connection.transport = (
                        await loop.start_tls(plain, connection, self.tls, server_hostname=host) or plain
                    )
                    await report("start_tls.complete")
        except TimeoutError as error:
            raise httpx.ConnectTimeout("timed out") from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        return connection


class _Connection(asyncio.Protocol):
    """Bytes that arrived before an error are handed over before that error is raised."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.reads: deque[bytes] = deque()
        self.changed = asyncio.Event()
        self.error: httpx.TransportError | None = None
        self.complete, self.reusable = True, False

    async def ask(self, request: httpx.Request) -> int:
        self.headers: list[tuple[bytes, bytes]] = []
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.parser = httptools.HttpResponseParser(self)  # it calls the on_ methods
        self.status, self.head_bytes, self.bodiless = 0, 0, request.method == "HEAD"
        self.complete = self.reusable = False
        lines = [
            b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path),
            *map(b": ".join, request.headers.raw),
        ]
        self.transport.write(b"\r\n".join([*lines, b"", request.content]))
        while not self.status:
            await self.wait()
        return self.status

    async def wait(self) -> None:
        if self.error:
            raise self.error
        self.changed.clear()
        self.transport.resume_reading()
        await self.changed.wait()

    def data_received(self, data: bytes) -> None:
        if self.complete:  # nothing was asked
            self.transport.abort()
            return
        try:
            self.parser.feed_data(data)
            self.head_bytes += len(data)
            if not self.status and self.head_bytes > _MOST_HEAD_BYTES:
                raise httptools.HttpParserError("the headers never end")
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.error = httpx.RemoteProtocolError(f"the upstream broke HTTP: {error}")
            self.transport.abort()
        if self.pieces:
            self.reads.append(b"".join(self.pieces))
            self.pieces.clear()
        if len(self.reads) >= _MOST_UNSENT_READS:
            self.transport.pause_reading()
        self.changed.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.reusable = False
        if not self.complete and not self.error:
            framed = any(name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self.headers)
            self.complete = bool(self.status) and not framed and error is None
            self.error = (
                httpx.ReadError(str(error)) if error else httpx.RemoteProtocolError("the upstream closed early")
            )
        self.changed.set()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # later ones are trailers
            self.headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if self.parser.get_status_code() < 200:
            self.headers.clear()
        elif not self.status:
            self.status, self.complete = self.parser.get_status_code(), self.bodiless

    def on_message_complete(self) -> None:
        if self.status:
            self.complete, self.reusable = True, self.parser.should_keep_alive()


class _Body(httpx.AsyncByteStream):
    def __init__(self, connection: _Connection, release: Callable[[_Connection], None]) -> None:
        self.connection, self.release = connection, release

    async def __aiter__(self) -> AsyncIterator[bytes]:
        connection = self.connection
        while connection.reads or not connection.complete:
            if connection.reads:
                yield connection.reads.popleft()
            else:
                await connection.wait()

    async def aclose(self) -> None:
        self.release(self.connection)
