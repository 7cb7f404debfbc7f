"""Serve a capture, a scenario or the conforming endpoint; without one, list the scenarios and deviations."""

import argparse
import re
from pathlib import Path

from llmforensics.cli.listening import listen
from llmforensics.cli.options import add_listening_arguments
from llmforensics.cli.picking import Picked, add_selection_arguments
from llmforensics.views.terminal import columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "a capture, whose calls are played in order; scenario names joined with +; or conforming[+DEVIATION...]"
    parser.add_argument("paths", nargs="*", metavar="PATH_OR_SCENARIO", help=help_text)
    add_listening_arguments(parser)
    parser.add_argument("--speed", type=float, default=1.0, help="10 is ten times as fast, 0 never waits (1)")
    parser.add_argument("--seed", type=int, default=0, help="varies a scenario's text, ids and timing")
    add_selection_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from llmforensics.playback.server import serve
    from llmforensics.scenarios.catalogue import SCENARIOS

    if not options.paths:
        from llmforensics.conformance.reference.deviations import DEVIATIONS

        print(columns([(row.name, row.verdict, row.story) for row in SCENARIOS.values()]))
        print("\nconforming is an endpoint that passes `llmforensics probe`. Join its deviations with +:")
        print(columns([(f"+{name}", row.check, row.outcome, row.story) for name, row in DEVIATIONS.items()]))
        return 0
    what = options.paths[0]
    name, *deviations = what.split("+")
    if name == "conforming" and len(options.paths) == 1 and not Path(what).is_file():
        from llmforensics.conformance.reference.server import serve_conforming

        return listen(
            lambda: serve_conforming(*deviations, seed=options.seed, host=options.host, port=options.port),
            options,
            f"Serving {what} under /v1, with the model demo-1",
        )
    if len(options.paths) > 1 or not re.fullmatch(r"\w[\w+]*", what) or Path(what).exists():
        picked = Picked(options)
        what = [d.trace for _, d in picked]
        if picked.conclude() == 2 and not what:
            return 2

    return listen(
        lambda: serve(what, speed=options.speed, seed=options.seed, host=options.host, port=options.port),
        options,
        f"Replaying {' '.join(options.paths)}",
    )
