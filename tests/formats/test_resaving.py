"""A file as people save it gives the same result as a clean one."""

import gzip
import json
import re

import pytest

import llmforensics as lf
from tests.support import DATA, SAMPLES, look

CASSETTE = """interactions:
- request:
    body: '{"model": "m-1", "messages": [], "stream": true}'
    headers:
      Content-Type:
      - application/json
    method: POST
    uri: https://llm.example.com/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"delta":{"role":"assistant","content":"船"},"finish_reason":"length"}]}


        data: [DONE]


        '
    headers:
      Content-Type:
      - text/event-stream
    status:
      code: 200
version: 1
"""
FILES = [SAMPLES / name for name in ("chromium-healthy.har", "chromium-aborted.har", "nginx-buffered.trace")]
FILES += [SAMPLES / "nginx-502.curl-i.txt", SAMPLES / "finish_length.jsonl"]
FILES += [path for path in sorted((DATA / "pastes").iterdir()) if "powershell" not in path.name]
TEXTS = {"cassette": CASSETTE} | {path.name: path.read_bytes().decode() for path in FILES}
RESAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\r\n", "\n").replace("\n", "\r\n").encode(),
    "lf": lambda text: text.replace("\r\n", "\n").encode(),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
    "header case": lambda text: re.sub("(?i)content-type", "CONTENT-TYPE", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("way", RESAVES)
def test_the_result_is_the_same(name, way, tmp_path):
    saved = tmp_path / "déjà vu (1).txt"
    saved.write_bytes(RESAVES[way](TEXTS[name]))
    before, after = (look(lf.load(source)[0]) for source in (TEXTS[name].encode(), saved))
    assert (after.verdict, after.codes, after.text) == (before.verdict, before.codes, before.text)
    assert after.trace.header("content-type") == before.trace.header("content-type")


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda record: json.dumps([record, record]),
        lambda record: json.dumps([record, record], indent=2),
        lambda record: 2 * (json.dumps(record | {"llmforensics": "1", "status": 200.0, "sample_rate": None}) + "\n"),
    ],
    ids=["array", "indented array", "from a log store"],
)
def test_a_trace_file_that_another_tool_rewrote(rewrite):
    calls = lf.load(rewrite(json.loads(TEXTS["finish_length.jsonl"])).encode())
    assert [look(trace).codes for trace in calls] == [["finish_length"]] * 2


def test_a_curl_trace_padded_by_a_terminal():
    assert look(lf.load(TEXTS["nginx-buffered.trace"].replace("\n", "  \n"))[0]).codes == ["buffered"]
