"""Runs a server for a command, until it is told to stop."""

import argparse
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from llmforensics.cli.picking import complain

if TYPE_CHECKING:
    from llmforensics.http_server import Server


def listen(start: Callable[[], "Server"], options: argparse.Namespace, purpose: str) -> int:
    try:
        server = start()
    except ValueError as error:
        complain(error)
        return 2
    except OSError as error:
        complain(f"{error.filename or f'cannot start on {options.host}:{options.port}'}: {error.strerror}")
        return 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that calls in flight are written out
    with server, suppress(KeyboardInterrupt):
        complain(f"{purpose}. Listening on {server.url} (Ctrl-C stops it)")
        server.wait()
    return 0
