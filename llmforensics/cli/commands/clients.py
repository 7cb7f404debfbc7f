"""Show what each client would have made of a call's bytes, where it trips, and the fix."""

import argparse
import json
import sys
from contextlib import redirect_stdout

from llmforensics.cli.each import add_symptom_argument, print_each, screen_width
from llmforensics.cli.picking import add_picking_arguments, complain
from llmforensics.diagnosis import Diagnosis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_picking_arguments(parser)
    client_help = "also run your own function, which takes an iterator of byte chunks and returns or yields text"
    parser.add_argument("--client", action="append", default=[], metavar="MODULE:FUNCTION", help=client_help)
    add_symptom_argument(parser)
    parser.add_argument("--no-sdks", action="store_true", help="do not run the installed SDKs")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line for each call")
    parser.add_argument("--show-text", action="store_true", help="reveal what clients show, and exception messages")
    parser.epilog = (
        "Exit status: 2 bad usage or an unreadable file, else 1 if a function of yours is at fault, "
        "else 3 if a call could not be replayed or there was none, else 0."
    )


def run(options: argparse.Namespace) -> int:
    from llmforensics.consumers.own import find_parser
    from llmforensics.consumers.table import clients
    from llmforensics.views.clients import clients_text

    try:
        with redirect_stdout(sys.stderr):  # a module may print as it is imported
            own = [find_parser(name) for name in options.client]
    except ValueError as problem:
        complain(problem)
        return 2
    faults: list[str] = []

    def describe(number: int, d: Diagnosis) -> str:
        table = clients(d, *own, symptom=options.symptom, sdks=not options.no_sdks, show_text=options.show_text)
        faults.extend(row.client for row in table if row.kind == "yours" and row.at_fault)
        if options.json:
            return json.dumps({"call": number, **table.to_dict(show_text=options.show_text)})
        return clients_text(table, number=number, width=screen_width())

    status = print_each(options, describe, spaced=not options.json)
    return 1 if faults and status != 2 else status
