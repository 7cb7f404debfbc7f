"""Find the hop that changed a call, from captures at several points; or show how two calls differ."""

import argparse
import json
import shutil

from llmforensics.cli.picking import Picked, add_picking_arguments, complain
from llmforensics.hops.comparison import compare_points
from llmforensics.hops.point import Point
from llmforensics.privacy.hashing import Hasher
from llmforensics.views.comparison import comparison_text

_NO_PICKING = {"call": None, "since": None, "until": None, "failed": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_picking_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line for each call")
    parser.epilog = (
        "Exit status: 2 bad usage or an unreadable file, else 1 a hop is named, "
        "else 3 different calls or too little evidence, else 0."
    )


def run(options: argparse.Namespace) -> int:
    # Every call is read, because the partner of a picked call may have another number, time and verdict.
    everything, hasher = Picked(argparse.Namespace(**vars(options) | _NO_PICKING)), Hasher()
    points = picked = [Point(number, d, hasher) for number, d in everything]
    if everything.conclude() == 2 and len(points) < 2:
        return 2
    if options.call or options.since or options.until:
        selection = Picked(options).selection
        picked = [point for point in picked if selection.pick(point.number, point.trace)]
    if options.failed and picked and not (picked := [point for point in picked if point.d.verdict == "failed"]):
        complain("no call failed")
        return 2 if everything.unreadable else 0
    try:
        comparison = compare_points(points, picked)
    except ValueError as error:
        if points:
            complain(error)
        return 2 if points else 3
    if options.json:
        for result in comparison.to_dicts():
            print(json.dumps(result))
    else:
        print(comparison_text(comparison, min(shutil.get_terminal_size().columns, 120), each=bool(options.call)))
    return 2 if everything.unreadable else {"hop": 1, "unknown": 3, "different": 3}.get(comparison.verdict, 0)
