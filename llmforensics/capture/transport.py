"""Hooks a Recorder into an httpx or httpx2 client. The caller gets the same bytes and the same exceptions."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any, TypeVar

import httpx

from llmforensics.capture.exchange import Exchange, begin
from llmforensics.capture.recorder import Recorder
from llmforensics.httpx_family import library_of, make_stream
from llmforensics.trace import Ending

_Client = TypeVar("_Client")
_ERROR_BODY_SECONDS = 0.1  # how long to wait for an error body that the caller closes unread


def record(
    client: _Client, folder: str | os.PathLike[str] | Recorder, *, base_url: str | None = None, **settings: Any
) -> _Client:
    """Record the LLM calls of a client from now on, and return it.

    `client` is an httpx or httpx2 client, sync or async, or an openai, anthropic or ollama client.
    `settings` are those of Recorder, which can also be given in place of the folder.
    """
    if isinstance(folder, Recorder) and settings:
        raise TypeError("give the settings to the Recorder, or give a folder here")
    http: Any = client if library_of(client) else getattr(client, "_client", None)
    if not hasattr(http, "_mounts"):
        raise TypeError(
            f"cannot record a {type(client).__name__}: record an httpx or httpx2 client, and give that to the SDK"
        )
    recorder = folder if isinstance(folder, Recorder) else Recorder(folder, **settings)
    base_url = base_url or str(getattr(client, "base_url", "") or http.base_url) or None
    # Passing transport= to a new client would turn off its proxy settings, so the existing ones are wrapped.
    http._transport = RecordingTransport(http._transport, recorder, base_url)
    http._mounts = {
        pattern: inner and RecordingTransport(inner, recorder, base_url) for pattern, inner in http._mounts.items()
    }
    return client


class RecordingTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, inner: Any, recorder: Recorder, base_url: str | None) -> None:
        self.inner: Any = inner.inner if isinstance(inner, RecordingTransport) else inner
        self.recorder, self.base_url = recorder, base_url

    def handle_request(self, request: Any) -> Any:
        with self._recording(request, asynchronous=False) as exchange:
            return self._tap(exchange, self.inner.handle_request(request))

    async def handle_async_request(self, request: Any) -> Any:
        with self._recording(request, asynchronous=True) as exchange:
            return self._tap(exchange, await self.inner.handle_async_request(request))

    def close(self) -> None:
        self.inner.close()

    async def aclose(self) -> None:
        await self.inner.aclose()

    @contextmanager
    def _recording(self, request: Any, *, asynchronous: bool) -> Iterator[Exchange | None]:
        exchange = None
        with self.recorder.shield:
            exchange = begin(self.recorder, request, self.base_url)
        if exchange is None:
            yield None
            return
        theirs = request.extensions.get("trace")

        def on_step(name: str, details: Any) -> Any:
            exchange.on_step(name)
            return theirs and theirs(name, details)

        async def on_async_step(name: str, details: Any) -> None:
            if pending := on_step(name, details):
                await pending

        try:
            with _extension(request, "trace", on_async_step if asynchronous else on_step):
                yield exchange
        except BaseException as error:
            exchange.on_error(error)
            raise

    def _tap(self, exchange: Exchange | None, response: Any) -> Any:
        if exchange is not None:
            with self.recorder.shield:
                exchange.on_response(response)
                if response.is_closed:  # a mock's content is already there, and its stream never runs
                    exchange.on_chunk(response.content, perf_counter())
                    exchange.finish(Ending("complete"))
                else:
                    response.stream = make_stream(_Tap, exchange.request, response.stream, exchange)
        return response


class _Tap:
    """A response's stream, watched."""

    def __init__(self, inner: Any, exchange: Exchange) -> None:
        self.inner, self.exchange = inner, exchange
        self.unread = True

    def __iter__(self) -> Iterator[bytes]:
        with self._reading():
            asked, on_chunk = perf_counter(), self.exchange.on_chunk
            for chunk in self.inner:
                on_chunk(chunk, asked)
                yield chunk
                asked = perf_counter()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._reading():
            asked, on_chunk = perf_counter(), self.exchange.on_chunk
            async for chunk in self.inner:
                on_chunk(chunk, asked)
                yield chunk
                asked = perf_counter()

    def close(self) -> None:
        try:
            with self._last_chance() as deadline:
                for _ in self if deadline else ():
                    if perf_counter() > deadline:
                        break
        finally:
            self.inner.close()

    async def aclose(self) -> None:
        try:
            with self._last_chance() as deadline:
                if deadline:
                    async for _ in self:
                        if perf_counter() > deadline:
                            break
        finally:
            await self.inner.aclose()

    def __del__(self) -> None:
        self.exchange.finish(Ending("closed"))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self.unread = False
        try:
            yield
        except GeneratorExit:
            raise  # the caller stopped iterating; closing the response ends the exchange
        except BaseException as error:
            self.exchange.on_error(error)
            raise
        self.exchange.finish(Ending("complete"))

    @contextmanager
    def _last_chance(self) -> Iterator[float]:
        """SDKs close an error unread when they retry. Gives the time until which to read it, or 0."""
        request = self.exchange.request
        wanted = self.unread and (self.exchange.trace.status or 0) >= 400
        timeouts = {**request.extensions.get("timeout", {}), "read": _ERROR_BODY_SECONDS}
        try:
            with suppress(Exception), _extension(request, "timeout", timeouts):
                yield perf_counter() + _ERROR_BODY_SECONDS if wanted else 0
        finally:
            self.exchange.finish(Ending("closed"))


@contextmanager
def _extension(request: Any, name: str, value: object) -> Iterator[None]:
    """Set one of a request's extensions for a while; a redirect must not inherit it."""
    before = {name: request.extensions[name]} if name in request.extensions else {}
    request.extensions[name] = value
    try:
        yield
    finally:
        del request.extensions[name]
        request.extensions.update(before)
