"""Recognises a capture by its content, and reads it into traces that hold no credentials."""

import json
from collections.abc import Iterator
from urllib.parse import urljoin

from msgspec.structs import replace

from llmforensics.checks.catalogue import CAPTURE_COMMAND
from llmforensics.formats import cassette, curl_trace, flow, har, native, pcap
from llmforensics.formats.common import CaptureError, NotACaptureError
from llmforensics.privacy.credentials import clean_url, drop_credentials
from llmforensics.privacy.labels import printable, top_keys
from llmforensics.protocols.routing import is_llm_call
from llmforensics.trace import Trace
from llmforensics.wire.compression import MAX_DECODED_BYTES, decompress
from llmforensics.wire.documents import scan_documents

# Each has recognises(bytes) and read(bytes). The first that recognises a file reads it; other text is a paste.
BINARY_FORMATS = (pcap, flow)
FORMATS = (har, native, cassette, curl_trace)

_FOLLOWS_WITHIN = 50  # entries; a browser logs other requests in between


def read_capture(data: bytes, source: str) -> tuple[list[Trace], list[CaptureError]]:
    """The traces in a file, and an error for each part of it that could not be read."""
    return collect(_read(data), source)


def collect(items: Iterator[Trace | CaptureError], source: str) -> tuple[list[Trace], list[CaptureError]]:
    traces, problems = [], []
    try:
        for entry, item in enumerate(items):
            if isinstance(item, Trace):
                traces.append(replace(item, source=source, entry=entry, llm_call=_is_llm_call(item)))
            else:
                problems.append(item)
    except CaptureError as error:
        problems.append(error)
    _link_redirects(traces)
    named = [type(problem)(printable(f"{source}: {problem}")) for problem in problems]
    return [drop_credentials(trace) for trace in traces], named


def _is_llm_call(trace: Trace) -> bool:
    """A trace file knows already, and may no longer hold the request that told."""
    return trace.llm_call if trace.facts or trace.digest else is_llm_call(trace)


def _read(data: bytes) -> Iterator[Trace | CaptureError]:
    if data.startswith(b"\x1f\x8b"):
        unpacked = decompress(data, "gzip")
        if unpacked.problem == "over_limit":
            raise CaptureError(f"it unpacks to more than {MAX_DECODED_BYTES >> 20} MiB; unpack it first")
        if unpacked.problem:
            yield CaptureError("this gzip file is cut short or damaged")
            if not native.recognises(unpacked.data):  # whole lines before the cut are still good
                return
        data = unpacked.data
    for module in BINARY_FORMATS:
        if module.recognises(data):
            yield from module.read(data)
            return
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape").encode(errors="surrogateescape")
    except UnicodeError:
        raise _not_a_capture(data) from None
    for module in FORMATS:
        if module.recognises(text):
            yield from module.read(text)
            return
    from llmforensics.formats.paste.reader import read_paste  # compiling its patterns takes time

    if not (items := read_paste(text)):
        raise _not_a_capture(text)
    yield from items


def _not_a_capture(data: bytes) -> CaptureError:
    if not data.strip():
        return NotACaptureError("the file is empty; if the response was, capture it with its headers (curl -i)")
    documents = scan_documents(data).documents if data.lstrip().startswith((b"{", b"[")) else []
    holds = f" (it is JSON with the keys {', '.join(keys)})" if documents and (keys := top_keys(documents[0])) else ""
    return NotACaptureError(
        f"not a capture{holds}; expected a trace file, a HAR, a VCR cassette, a pcap, a mitmproxy flow, curl's output "
        f"(--trace, -v or -i), or a pasted body, SDK object or SDK error. Capture the call with: {CAPTURE_COMMAND}"
    )


def _link_redirects(traces: list[Trace]) -> None:
    """Note on each redirect whether it was followed; what follows an LLM call's redirect is an LLM call."""
    for position, trace in enumerate(traces):
        if trace.redirect or not trace.llm_call or not 300 <= (trace.status or 0) < 400:
            continue
        target = urljoin(clean_url(trace.url or ""), clean_url(trace.header("location") or ""))
        for later, follower in enumerate(traces[position + 1 : position + _FOLLOWS_WITHIN], position + 1):
            if follower.labels.call_id != trace.labels.call_id:
                continue
            if follower.url is None or clean_url(follower.url).partition("?")[0] == target.partition("?")[0]:
                kept = follower.method == "POST" if follower.method else trace.status in (307, 308)
                traces[position] = replace(trace, redirect="followed" if kept else "followed_without_body")
                traces[later] = replace(follower, llm_call=True)
                break
