"""Run a proxy to one upstream that records each LLM call, and prints its verdict."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from llmforensics.cli.listening import listen
from llmforensics.cli.options import add_label_arguments, add_listening_arguments
from llmforensics.cli.picking import complain
from llmforensics.views.terminal import verdict_line

if TYPE_CHECKING:
    from llmforensics.http_server import Server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--upstream", required=True, metavar="URL", help="where calls go; their paths are appended")
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER", help="where traces are written")
    add_listening_arguments(parser)
    add_label_arguments(parser)
    parser.add_argument("--entry-point", metavar="NAME", help="the feature or service that makes the calls")
    parser.add_argument("--sample", type=float, default=1.0, metavar="SHARE", help="of healthy calls to keep (all)")
    parser.add_argument("--send-trace-id", action="store_true", help="add a header by which hops can be matched")
    parser.add_argument("--max-bytes", type=int, metavar="N", help="of a response to keep (16 MiB)")
    parser.add_argument("--rotate-bytes", type=int, metavar="N", help="after which a new file begins (64 MiB)")
    parser.add_argument("--expire-days", type=float, metavar="DAYS", help="after which files are deleted (never)")
    parser.add_argument("--ca-file", metavar="FILE", help="certificates to trust for the upstream")


def run(options: argparse.Namespace) -> int:
    from llmforensics.capture.proxy import start_proxy
    from llmforensics.capture.recorder import Recorder

    names = ("content", "sample", "hop", "entry_point", "send_trace_id", "max_bytes", "rotate_bytes", "expire_days")
    settings = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    if options.ca_file and not Path(options.ca_file).is_file():
        complain(f"{options.ca_file}: no such file")
        return 2

    def start() -> "Server":
        recorder = Recorder(
            options.out, tags=dict(options.tag), on_call=lambda d: print(verdict_line(d), flush=True), **settings
        )
        options.out.mkdir(mode=0o700, parents=True, exist_ok=True)
        return start_proxy(options.upstream, recorder, host=options.host, port=options.port, ca_file=options.ca_file)

    return listen(start, options, f"Recording calls to {options.upstream} in {options.out}")
