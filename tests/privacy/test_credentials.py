import base64
import gzip

import pytest

import llmforensics as lf
from llmforensics.privacy.credentials import drop_credentials
from tests.support import CHAT_URL, call, chat_stream, dumps, har, har_entry, look

KEY = "sk-SECRET/0123456789"


def everything(trace):
    return repr([getattr(trace, name) for name in trace.__struct_fields__]) + repr(look(trace).content.body)


@pytest.mark.parametrize(
    "place",
    [
        {"request_headers": {"Authorization": f"Bearer {KEY}"}},
        {"request_headers": {"Authorization": "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()}},
        {"request_headers": {"X-Goog-Api-Key": KEY, ":path": f"/v1?key={KEY}"}},
        {"request_headers": {"Cookie": f"a=b; session={KEY}"}},
        {"request_headers": {"X-Gateway-Config": f'{{"api_key": "{KEY}"}}'}},
        {"request": {"model": "m", "aws_secret_access_key": KEY}},
        {"request": {"model": "m", "tools": [{"headers": {"X-Goog-Api-Key": KEY}}]}},
        {"request": {"model": "m", "tools": [{"server_url": f"https://a.example/mcp?api_key={KEY}"}]}},
        {"url": f"{CHAT_URL}?key={KEY}&alt=sse"},
        {"url": CHAT_URL.replace("//", f"//me:{KEY.replace('/', '%2F')}@")},
    ],
)
def test_a_credential_and_its_echo_are_gone(place):
    body = dumps({"error": {"message": f"bad key {KEY}"}})
    (trace,) = lf.load(
        har(har_entry(body, status=401, headers={"Location": f"/x?t={KEY}", "Set-Cookie": "s=SECRET"}, **place))
    )
    assert "SECRET" not in everything(trace)
    assert len(trace.body) == len(body)


def test_an_echo_in_a_compressed_body_is_gone():
    packed = gzip.compress(chat_stream(KEY))
    headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    sizes = [30, len(packed) - 30]
    trace = drop_credentials(
        call(
            packed, headers=headers, request={"stream": True}, request_headers=(("x-api-key", KEY),), chunk_sizes=sizes
        )
    )
    assert "SECRET" not in everything(trace)
    assert (look(trace).codes, trace.wire_sizes, sum(trace.chunk_sizes)) == ([], sizes, len(trace.body))


def test_credentials_in_bodies_are_gone():
    login = har_entry('{"access_token": "SECRET"}', url="https://a.example/token", request={"assertion": "SECRET"})
    chat = har_entry(chat_stream("a"), request={"model": "m", "mcp_servers": [{"authorization_token": "SECRET"}]})
    assert all("SECRET" not in everything(trace) for trace in lf.load(har(login, chat), all=True))


def test_allowed_values_stay_and_others_keep_their_name():
    entry = har_entry(
        chat_stream("a"),
        url=f"{CHAT_URL}?api-version=2024&user=me",
        request_headers={"User-Agent": "x/1", "X-Team": "t"},
    )
    (trace,) = lf.load(har(entry))
    assert (trace.url, trace.request_headers) == (
        f"{CHAT_URL}?api-version=2024&user=",
        (("user-agent", "x/1"), ("x-team", None)),
    )


def test_text_is_hidden_until_it_is_asked_for():
    body = chat_stream("SECRET")[:-14] + b'data: {"error": {"message": "SECRET"}}\n\n'
    calls = lf.load(har(har_entry(body, request={"model": "m", "messages": [{"content": "SECRET"}], "stream": True})))
    d = lf.diagnose(calls)
    frames = (calls.frame(), d.headers, d.chunks, d.events, d.choices, d.tool_calls, d.findings, d.checklist)
    shown = [
        repr(calls),
        calls._repr_html_(),
        repr(calls[0]),
        repr(d),
        d._repr_html_(),
        repr(d.content),
        d.to_dict(),
        d.text,
        d.facts,
    ]
    assert "SECRET" not in repr(shown + [frame.to_csv() for frame in frames])
    assert "SECRET" in repr(look(calls[0]))
