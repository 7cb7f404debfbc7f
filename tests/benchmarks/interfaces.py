"""CPU time of each feature on a short and a long stream: python -m tests.benchmarks.interfaces"""

import io
import json
import tempfile
from pathlib import Path

import matplotlib
import yaml
from matplotlib import pyplot
from msgspec.structs import replace

import llmforensics as lf
from tests.benchmarks.processes import served
from tests.benchmarks.streams import best_cpu_seconds, stream
from tests.formats.test_curl import curl
from tests.support import call, chat_body, har, har_entry

SIZES = (2_000, 20_000)


def captures(trace, folder):
    request = {"method": "POST", "uri": trace.url, "body": trace.request_body.decode()}
    response = {"status": {"code": 200}, "body": {"string": trace.body.decode()}}
    files = {
        "HAR": har(har_entry(trace.body, request=json.loads(trace.request_body))),
        "cassette": yaml.dump({"interactions": [{"request": request, "response": response}]}).encode(),
        "bare body": trace.body,
        "logged lines": trace.body.replace(b"data: ", b"10:00:00 DEBUG data: "),
    }
    with served(trace, folder, speed=0) as url:
        files |= {f"curl {option}": curl(url, trace, option) for option in ("-i", "-v")}
        curl(url, trace, "--trace", folder / "trace", "--trace-time")
    files["curl --trace"] = (folder / "trace").read_bytes()
    for content in ("masked", "none"):
        lf.save(trace, folder / "trace", content=content)
        files[f"trace file, {content}"] = (folder / "trace").read_bytes()
    return files


def drawn(plot, subject):
    plot(subject).figure.savefig(io.BytesIO())
    pyplot.close("all")


def jobs(events, folder):
    trace = stream(events)
    whole = call(chat_body(lf.diagnose(trace, show_text=True).text))
    hops = [trace, replace(trace, chunk_times=[time + 2 for time in trace.chunk_times])]
    return {
        **{
            f"load and diagnose: {name}": lambda data=data: lf.diagnose(lf.load(data))
            for name, data in captures(trace, folder).items()
        },
        "diagnose, not streamed": lambda: lf.diagnose(whole),
        "save, masked": lambda: lf.save(trace, folder / "saved"),
        "events and chunks frames": lambda: [getattr(lf.diagnose(trace), name) for name in ("events", "chunks")],
        **{
            f"plot.{plot.__name__}": lambda plot=plot: drawn(plot, lf.diagnose(trace))
            for plot in (lf.plot.arrival, lf.plot.gaps, lf.plot.boundaries)
        },
        "compare": lambda: lf.compare(*hops).summary,
        "clients, without SDKs": lambda: lf.clients(trace, sdks=False),
        "salvage": lambda: lf.salvage(trace),
        "report": lambda: lf.report(trace, folder / "report.html"),
    }


if __name__ == "__main__":
    matplotlib.use("Agg")
    with tempfile.TemporaryDirectory() as scratch:
        short, long = (jobs(events, Path(scratch)) for events in SIZES)
        for name in short:
            small, large = best_cpu_seconds({"short": short[name], "long": long[name]}, rounds=3).values()
            print(f"{name:<40}{small * 1000:8.1f} ms{large * 1000:9.1f} ms ({large / small:.1f}x)", flush=True)
