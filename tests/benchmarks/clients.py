"""CPU seconds to run clients over a long stream: python -m tests.benchmarks.clients"""

import time
from functools import partial

import llmforensics as lf
from llmforensics import testing
from tests.clients import parsers
from tests.support import call, chat_stream

JOBS = {
    "clients --no-sdks": partial(lf.clients, sdks=False),
    "clients": lf.clients,
    "testing.check": partial(testing.check, parsers.correct),
    "salvage": lambda trace: lf.salvage(trace, trace),
}

if __name__ == "__main__":
    lf.clients(lf.scenario())  # imports the SDK
    for events in (5_000, 50_000):
        trace = call(chat_stream(*(f"w{number}船 " for number in range(events))))
        for name, job in JOBS.items():
            began = time.process_time()
            job(trace)
            print(f"{events:>6} events  {name:<18}{time.process_time() - began:6.2f}")
