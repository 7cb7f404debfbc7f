"""A small HTTP/1.1 server on h11, for replay and the proxy.

Web frameworks hide what these two need: to cut a body short, to reset a connection, and to hear of a cancel at once.
"""

import asyncio
import os
import socket
import struct
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from types import TracebackType
from typing import Self

import h11
import msgspec

MAX_REQUEST_BYTES = 256 * 2**20
_READ_SIZE = 65536
_RESET_DELAY = 0.05  # a reset that overtakes the last bytes makes some clients drop them
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Client:
    """One request, and the ways to answer it."""

    def __init__(
        self, request: h11.Request, body: bytes, connection: h11.Connection, writer: asyncio.StreamWriter
    ) -> None:
        self.request, self.body = request, body
        self._connection, self._writer = connection, writer

    async def send_head(self, status: int, headers: Sequence[tuple[bytes, bytes]]) -> None:
        await self._send(h11.Response(status_code=status, headers=list(headers), reason=_PHRASES.get(status, "")))
        self._has_body = self.request.method != b"HEAD" and status not in (204, 304)

    async def send_data(self, data: bytes) -> None:
        if data and self._has_body:
            await self._send(h11.Data(data=data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def send_error(self, status: int, message: str) -> None:
        body = msgspec.json.encode({"error": {"message": f"llmforensics: {message}", "type": "llmforensics_error"}})
        await self.send_head(status, [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))])
        await self.send_data(body)
        await self.end()

    async def abort(self, *, reset: bool) -> None:
        """End the connection inside the response. To an HTTP/1.0 client a plain close would look complete."""
        if reset or self.request.http_version == b"1.0":
            await asyncio.sleep(_RESET_DELAY)
            no_linger = struct.pack("HH" if os.name == "nt" else "ii", 1, 0)
            self._writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self._writer.close()

    async def _send(self, event: h11.Event) -> None:
        self._writer.write(self._connection.send(event) or b"")
        await self._writer.drain()


Handler = Callable[[Client], Awaitable[None]]


class Server:
    """Serves in a thread of its own, so that it works beside a notebook's event loop. Use it in a `with` block."""

    def __init__(
        self, handler: Handler, host: str, port: int, on_stop: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
        self.port: int = listener.getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        self._handler, self._on_stop, self._stopping = handler, on_stop, asyncio.Event()
        self._connections: set[asyncio.Task[None]] = set()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True, name="llmforensics server")
        self._thread.start()

    def wait(self) -> None:
        while self._thread.is_alive():
            self._thread.join(0.5)  # with a timeout, so that Ctrl-C gets through on every system

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Server {self.url}>"

    def _run(self, listener: socket.socket) -> None:
        with self._runner:
            self._runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._accept, sock=listener, backlog=1024)
        await self._stopping.wait()
        server.close()
        if self._on_stop:
            await self._on_stop()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = asyncio.create_task(self._converse(reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        try:
            while client := await _read_request(connection, reader, writer):
                await _until_hangup(asyncio.ensure_future(self._handler(client)), connection, reader)
                if connection.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    break
                connection.start_next_cycle()
        except h11.RemoteProtocolError as error:
            with suppress(h11.LocalProtocolError):
                writer.write(
                    connection.send(
                        h11.Response(status_code=error.error_status_hint, headers=[("content-length", "0")])
                    )
                )
        except OSError:
            pass  # the client is gone
        finally:
            writer.close()


async def _read_request(
    connection: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> Client | None:
    request, body = None, bytearray()
    while True:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            if connection.they_are_waiting_for_100_continue:
                writer.write(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
            connection.receive_data(await reader.read(_READ_SIZE))
        elif isinstance(event, h11.Request):
            request = event
        elif isinstance(event, h11.Data):
            body += event.data
            if len(body) > MAX_REQUEST_BYTES:
                raise h11.RemoteProtocolError("the request is too large", error_status_hint=413)
        else:
            return (
                Client(request, bytes(body), connection, writer)
                if request and isinstance(event, h11.EndOfMessage)
                else None
            )


async def _until_hangup(
    answering: asyncio.Future[None], connection: h11.Connection, reader: asyncio.StreamReader
) -> None:
    """Wait for the answer, and cancel it if the client hangs up first."""

    async def watch() -> None:
        with suppress(OSError):
            while data := await reader.read(_READ_SIZE):
                connection.receive_data(data)  # the next request

    watching = asyncio.ensure_future(watch())
    try:
        await asyncio.wait((answering, watching), return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in (answering, watching):
            task.cancel()
        outcome, _ = await asyncio.gather(answering, watching, return_exceptions=True)
    if isinstance(outcome, Exception):
        raise outcome
