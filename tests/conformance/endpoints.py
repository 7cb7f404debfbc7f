"""Endpoints to probe: the bundled one, and ones spelled out by hand."""

import json
from contextlib import contextmanager

import httpx

import llmforensics as lf
from llmforensics.conformance import serve_conforming
from tests.servers import raw_server
from tests.support import dumps

STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"


def probed(*deviations, **settings):
    with serve_conforming(*deviations) as server:
        return lf.probe(server.url + "/v1", "demo-1", **settings)


def response(body, status=200, media_type="application/json", headers=""):
    body = body if isinstance(body, bytes) else dumps(body)
    head = f"HTTP/1.1 {status} -\r\ncontent-type: {media_type}\r\ncontent-length: {len(body)}\r\n{headers}\r\n"
    return head.encode() + body


def error(status, code, message="No.", headers=""):
    return response({"error": {"message": message, "code": code}}, status, headers=headers)


@contextmanager
def always(data):
    """Yields the base URL and the requests that came."""
    requests = []

    def answer(connection, request):
        requests.append(request)
        connection.sendall(data)

    with raw_server(answer) as url:
        yield url + "/v1", requests


@contextmanager
def edited(edit, *deviations):
    """The bundled endpoint behind edit(request, forward), which returns a document or the bytes of a response."""

    def forward(request):
        reply = client.post(server.url + "/v1/chat/completions", json=request)
        return response(reply.content, media_type="text/event-stream") if request.get("stream") else reply.json()

    def answer(connection, request):
        reply = edit(json.loads(request.partition(b"\r\n\r\n")[2]), forward)
        connection.sendall(reply if isinstance(reply, bytes) else response(reply))

    with serve_conforming(*deviations) as server, raw_server(answer) as url, httpx.Client() as client:
        yield url + "/v1"
