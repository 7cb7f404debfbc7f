"""The index and the summary at size: python -m tests.benchmarks.indexing [speed] [growth] [summary]

These are wall times, since two cores are the point. Run them on an idle machine. `growth` writes 1.2 GB.
"""

import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import llmforensics as lf
from llmforensics.fleet.store import Store
from llmforensics.fleet.traffic import CULPRITS, Day
from tests.benchmarks.diagnosis import parse_with_httpx_sse
from tests.benchmarks.processes import COMMAND
from tests.benchmarks.streams import chunks, stream

DISTINCT = 50  # streams, repeated to fill a file


def timed(job):
    """Wall time, and the CPU time of this process and its children."""
    began, before = time.perf_counter(), os.times()
    job()
    return time.perf_counter() - began, sum(os.times()[:4]) - sum(before[:4])


def best(jobs, rounds):
    """The jobs take turns, so that a busy machine slows them alike."""
    return np.min([[timed(job) for job in jobs] for _ in range(rounds)], axis=0)


def repeated_file(path, data, times):
    with path.open("wb") as file:
        file.writelines([data] * times)
    return path


def speed(folder, events, calls, content):
    traces = [stream(events, seed=seed) for seed in range(DISTINCT)]
    lf.save(traces, folder / "some.jsonl", content=content)
    path = repeated_file(folder / "all.jsonl", (folder / "some.jsonl").read_bytes(), calls // DISTINCT)
    bodies = list(map(chunks, traces)) * (calls // DISTINCT)  # the loop is handed its chunks, and reads no file

    def index():
        shutil.rmtree(folder / "index", ignore_errors=True)
        assert lf.index(path, folder / "index", workers=2, progress=False).added == calls

    (ours, our_cpu), (loop, loop_cpu) = best([index, lambda: parse_with_httpx_sse(bodies)], rounds=3)
    print(
        f"{calls:,} {content} calls of {events} events: index {ours:.2f} s, loop {loop:.2f} s ({loop / ours:.1f}x); "
        f"CPU a call {our_cpu / calls * 1e6:.0f} µs and {loop_cpu / calls * 1e6:.0f} µs",
        flush=True,
    )


def peak_megabytes(*arguments):
    """Of a command and its workers together. Its ru_maxrss would begin at the size of this process."""
    process, peak = psutil.Popen([*COMMAND, *arguments]), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.05)
    assert process.returncode == 0
    return peak / 2**20


def growth(folder, day):
    figures = []
    for times in (1, 10):
        path = repeated_file(folder / "many.jsonl", day.read_bytes(), times)
        began, before = time.perf_counter(), sum(os.times()[2:4])
        peak = peak_megabytes("index", path, "-o", folder / f"index-{times}")
        figures.append((time.perf_counter() - began, sum(os.times()[2:4]) - before, peak))
    for name, small, large in zip(("wall s", "CPU s", "peak MB"), *figures, strict=True):
        print(f"ten times the calls, {name}: {small:.1f}, then {large:.1f} ({large / small:.2f}x)", flush=True)


def summary(folder, day):
    """The index is one day's rows fifty times over, each copy with its own ids and its times a little later."""
    one = lf.index(day, folder / "one-day", progress=False)
    calls, findings = (pq.read_table(one.folder / name) for name in ("calls", "findings"))
    store = Store(folder / "million")
    with store.writing():
        for copy in range(50):
            columns = dict(zip(calls.column_names, calls.columns, strict=True))
            columns["started"] = pc.add(columns["started"], pa.scalar(copy, pa.duration("s")))
            for name in calls.column_names:
                if name.endswith("_key"):
                    columns[name] = pc.add(columns[name], copy)
                elif name.endswith("_id") and name != "has_id":
                    columns[name] = pc.utf8_replace_slice(columns[name], -2, 99, f"{copy:02}")
            store.add(pa.table(columns), findings, [])
    s = lf.summary(store.folder)
    assert s.calls == 1_000_000 and CULPRITS["gateway_cut"] in s.suspects[0]["attributes"].items()
    jobs = [lambda: lf.summary(store.folder).to_dict(), lambda: pd.read_parquet(store.folder / "calls")]
    (ours, our_cpu), (read, read_cpu) = best(jobs, rounds=5)
    print(
        f"a million calls: summary {ours:.2f} s, pandas reads the table in {read:.2f} s ({ours / read:.1f}x); "
        f"CPU {our_cpu:.2f} s and {read_cpu:.2f} s ({our_cpu / read_cpu:.1f}x)"
    )


if __name__ == "__main__":
    asked = sys.argv[1:] or ["speed", "growth", "summary"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for events, calls in ((400, 4000), (50, 10_000)) if "speed" in asked else ():
            for content in ("masked", "full"):
                speed(folder, events, calls, content)
        if at_size := [job for job in (growth, summary) if job.__name__ in asked]:
            lf.save(Day("gateway_cut", calls=20_000), folder / "day.jsonl")
            for job in at_size:
                job(folder, folder / "day.jsonl")
