"""Split the URL that went out into host, prefix and resource, and say what base URL to type instead."""

import argparse
import json
import re
from collections.abc import Iterator

from llmforensics.analysis.address import address
from llmforensics.cli.picking import Picked, add_selection_arguments, complain
from llmforensics.diagnosis import Diagnosis

_URL = re.compile(r"\s*\w+://")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="URL|PATH", help="the URL that went out, or a capture of the call")
    parser.add_argument("--base-url", metavar="URL", help="the base URL that was typed (default: the recorded one)")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line for each address")
    add_selection_arguments(parser)
    parser.epilog = "Exit status: 2 bad usage or an unreadable file, else 1 any problem, else 3 no URL, else 0."


def run(options: argparse.Namespace) -> int:
    urls = list(filter(_URL.match, options.paths))
    options.paths = [path for path in options.paths if path not in urls]
    picked = Picked(options)
    shown: dict[object, str | None] = {}
    for call in _calls(urls, picked):
        try:
            result = address(call, options.base_url)
        except ValueError as error:
            complain(error)
            return 2
        if (key := (result.typed, result.sent, result.problem)) not in shown:  # many calls share an address
            print(json.dumps(result.to_dict()) if options.json else "\n" * bool(shown) + repr(result))
            shown[key] = result.problem
    if options.paths and picked.conclude() == 2:
        return 2
    if picked.verdicts and not shown and not options.failed:
        complain("the capture does not hold the request's URL; give the URL itself")
    return 1 if any(shown.values()) else 0 if shown else 3


def _calls(urls: list[str], picked: Picked) -> Iterator[str | Diagnosis]:
    yield from urls
    yield from (d for _, d in picked if d.trace.address.netloc)
