"""From file to verdicts, in processes of their own: python -m tests.benchmarks.files"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import llmforensics as lf
from tests.benchmarks.streams import stream
from tests.support import SAMPLES, har, har_entry

PEER = """
import json, sys, httpx
from haralyzer import HarParser
from httpx_sse import EventSource
for page in HarParser.from_file(sys.argv[1]).pages:
    for entry in page.entries:
        body = httpx.Response(200, headers={"content-type": "text/event-stream"}, text=entry.response.text)
        for event in EventSource(body).iter_sse():
            if event.data != "[DONE]":
                json.loads(event.data)
"""
LIBRARY = "import sys, llmforensics as lf; assert all(d.verdict == 'ok' for d in lf.load(sys.argv[1]).diagnoses())"
COMMAND = ("-m", "llmforensics", "diagnose")


def cost(*arguments, rounds=3):
    """The least CPU seconds, and the peak MB."""
    usages = []
    for _ in range(rounds):
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 3)  # 3: compare has different calls
        usages.append(usage)
    return min(usage.ru_utime + usage.ru_stime for usage in usages), usages[-1].ru_maxrss / 1024


def write(path, megabytes, pieces, head=b"", between=b"", tail=b""):
    with path.open("wb") as file:
        file.write(head + pieces[0])
        for piece in cycle(pieces):
            if file.tell() > megabytes * 1e6:
                break
            file.write(between + piece)
        file.write(tail)
    return path


def write_har(path, megabytes, traces):
    entries = [json.dumps(har_entry(trace.body, request=json.loads(trace.request_body))).encode() for trace in traces]
    head, tail = har().replace(b'"entries"', b'"pages": [], "entries"').rsplit(b"[]", 1)
    return write(path, megabytes, entries, head + b"[", b",", b"]" + tail)


def show(name, measured, peer=None):
    ratio = f" ({peer[0] / measured[0]:.1f}x)" if peer else ""
    print(f"{name:<46}{measured[0]:6.2f} s {measured[1]:5.0f} MB{ratio}", flush=True)


if __name__ == "__main__":
    show("import pandas", pandas := cost("-c", "import pandas", rounds=9))
    show("diagnose, one small file", cost(*COMMAND, SAMPLES / "chromium-healthy.har", rounds=9), pandas)
    streams = [stream(seed=seed) for seed in range(20)]
    with tempfile.TemporaryDirectory() as scratch:
        small = SAMPLES / "chromium-healthy.har"
        for name, *more in (
            ("convert", "-o", Path(scratch, "a.jsonl")),
            ("compare", small),
            ("clients",),
            ("fixture", "-o", scratch),
            ("report", "-o", Path(scratch, "a.html")),
            ("summary",),
        ):
            show(f"{name}, one small file", cost("-m", "llmforensics", name, small, *more))
        file = write_har(Path(scratch, "capture"), 70, streams)
        show("70 MB HAR, haralyzer + httpx-sse + json.loads", haralyzer := cost("-c", PEER, file))
        show("70 MB HAR, diagnose", cost(*COMMAND, file), haralyzer)
        show("70 MB HAR, lf.load and diagnoses", cost("-c", LIBRARY, file), haralyzer)
        show("1 GB HAR, diagnose", cost(*COMMAND, write_har(file, 1000, streams), rounds=1))
        lf.save(streams, file)
        write(file, 1000, file.read_bytes().splitlines(keepends=True))
        show("1 GB trace file, diagnose", cost(*COMMAND, file, rounds=1))
