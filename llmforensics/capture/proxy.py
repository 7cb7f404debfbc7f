"""A streaming reverse proxy to one upstream. It records through the same transport as `record`."""

import ssl
from collections.abc import Iterable

import httpx

from llmforensics.capture.recorder import Recorder
from llmforensics.capture.transport import RecordingTransport
from llmforensics.capture.upstream import UpstreamTransport
from llmforensics.http_server import Client, Server

_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}


def start_proxy(
    upstream: str, recorder: Recorder, *, host: str = "127.0.0.1", port: int = 0, ca_file: str | None = None
) -> Server:
    origin = _origin(upstream)
    tls = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    transport = RecordingTransport(UpstreamTransport(tls), recorder, upstream)

    async def relay(client: Client) -> None:
        try:
            request = _forwarded(client, origin)
        except httpx.InvalidURL:
            await client.send_error(400, "this proxy takes paths for its one upstream; use it as the base URL")
            return
        try:
            response = await transport.handle_async_request(request)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            await client.send_error(502, f"cannot connect to the upstream: {error or type(error).__name__}")
        except httpx.TransportError as error:
            await client.abort(reset=not isinstance(error, httpx.RemoteProtocolError))
        else:
            await _pass_down(response, client)

    async def stop() -> None:
        recorder.stopping = True
        await transport.aclose()

    return Server(relay, host, port, on_stop=stop)


def _origin(upstream: str) -> httpx.URL:
    try:
        origin = httpx.URL(upstream)
    except httpx.InvalidURL:
        origin = httpx.URL()
    if origin.scheme not in ("http", "https") or not origin.host or origin.userinfo or origin.query:
        raise ValueError("the upstream must be an http:// or https:// URL with no user name and no query")
    return origin


def _forwarded(client: Client, origin: httpx.URL) -> httpx.Request:
    target = client.request.target
    if not target.startswith(b"/"):
        raise httpx.InvalidURL("not a path")
    headers = _end_to_end(client.request.headers.raw_items(), but=(b"host", b"expect", b"content-length"))
    url = origin.copy_with(raw_path=origin.raw_path.rstrip(b"/") + target)
    return httpx.Request(client.request.method.decode(), url, headers=headers, content=client.body)


async def _pass_down(response: httpx.Response, client: Client) -> None:
    try:
        chunked = "transfer-encoding" in response.headers
        await client.send_head(
            response.status_code, _end_to_end(response.headers.raw, but=(b"content-length",) if chunked else ())
        )
        async for chunk in response.stream:  # type: ignore[union-attr]
            await client.send_data(chunk)
        await client.end()
    except httpx.TransportError as error:
        await client.abort(reset=not isinstance(error, httpx.RemoteProtocolError))
    finally:
        await response.aclose()


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *, but: Iterable[bytes]) -> list[tuple[bytes, bytes]]:
    headers = list(headers)
    named = {
        token.strip() for name, value in headers if name.lower() == b"connection" for token in value.lower().split(b",")
    }
    dropped = _HOP_BY_HOP | named | set(but)
    return [(name, value) for name, value in headers if name.lower() not in dropped]
