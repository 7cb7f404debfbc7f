"""What recording adds to an OpenAI SDK streaming call: python -m tests.benchmarks.recording

CPU time of the whole client process, all threads. The server is another process.
"""

import statistics
import tempfile
import time
from pathlib import Path

import openai

import llmforensics as lf
from tests.benchmarks.processes import served
from tests.benchmarks.streams import stream

ROUNDS = 30
MESSAGES = [{"role": "user", "content": "Why do ships float? " * 100}]


def iterate(client):
    for _ in client.chat.completions.create(model="demo-1", messages=MESSAGES, stream=True):
        pass


def accumulate(client):
    with client.chat.completions.stream(model="demo-1", messages=MESSAGES) as events:
        events.get_final_completion()


def compare(url, folder, call, calls):
    settings = {
        "1% kept": {"sample": 0.01},
        "all, masked": {},
        "all, none": {"content": "none"},
        "all, full": {"content": "full"},
    }
    clients = {
        name: openai.OpenAI(base_url=url + "/v1", api_key="sk-0123456789abcdef") for name in ("plain", *settings)
    }
    for name, options in settings.items():
        lf.record(clients[name], folder, **options)
    costs = {name: [] for name in clients}
    for _ in range(ROUNDS + 1):
        for name, client in clients.items():
            began = time.process_time()
            for _ in range(calls):
                call(client)
            costs[name].append((time.process_time() - began) / calls)
    # The mean, so that the calls that sampling keeps are counted. The first round warms up.
    mean = {name: statistics.mean(rounds[1:]) for name, rounds in costs.items()}
    plain = mean.pop("plain")
    print(
        f"{call.__name__}: {plain * 1000:.1f} ms plain; "
        + "; ".join(f"{name} {cost / plain - 1:+.0%}" for name, cost in mean.items())
    )


if __name__ == "__main__":
    for pace, speed, calls in (("about 1 ms apart", 35, 1), ("all at once", 0, 20)):
        print(f"400 events, {pace}")
        with tempfile.TemporaryDirectory() as scratch, served(stream(400), Path(scratch), speed=speed) as address:
            for way in (iterate, accumulate):
                compare(address, Path(scratch, "traces"), way, calls)
