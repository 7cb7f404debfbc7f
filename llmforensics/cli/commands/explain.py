"""Print what a finding code means, who owns it and what to do; without a code, list them all."""

import argparse

from llmforensics.checks.catalogue import CODES
from llmforensics.cli.picking import complain
from llmforensics.views.terminal import code_list, code_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="a finding code, such as finish_missing")


def run(options: argparse.Namespace) -> int:
    if options.code is None:
        print(code_list())
        return 0
    code = options.code.lower().replace("-", "_")
    if code not in CODES:
        from difflib import get_close_matches

        close = " or ".join(get_close_matches(code, CODES))
        complain(
            f"{options.code} is not a finding code; "
            + (f"did you mean {close}?" if close else "`llmforensics explain` lists them")
        )
        return 2
    print(code_text(CODES[code]))
    return 0
