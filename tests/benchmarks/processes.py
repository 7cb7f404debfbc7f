"""Servers in processes of their own, so that their work is not counted as the client's."""

import subprocess
import sys
from contextlib import contextmanager

import llmforensics as lf
from tests.servers import free_port, is_listening
from tests.support import wait_for

COMMAND = [sys.executable, "-m", "llmforensics"]


@contextmanager
def listening(*command):
    """Runs a command whose last option takes the port."""
    port = free_port()
    with subprocess.Popen(
        [*map(str, command), str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def served(trace, folder, speed):
    lf.save(trace, folder / "served.jsonl", content="full")
    return listening(*COMMAND, "serve", folder / "served.jsonl", "--speed", speed, "--port")
