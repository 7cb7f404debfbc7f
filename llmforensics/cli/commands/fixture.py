"""Turn calls into masked fixtures, each with a pytest file that runs a parser over it."""

import argparse

from llmforensics.cli.each import print_each
from llmforensics.cli.picking import add_picking_arguments, complain
from llmforensics.diagnosis import Diagnosis
from llmforensics.privacy.labels import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_picking_arguments(parser)
    parser.add_argument("-o", "--out", required=True, metavar="FOLDER", help="where to write; nothing is overwritten")
    parser.add_argument("--name", help="the fixture's name, for one call (default: its protocol and cause)")
    parser.add_argument("--client", metavar="MODULE:FUNCTION", help="the parser to test (default: a correct one)")
    content_help = "how much text to keep: filler (the default), filler and error messages, or all"
    parser.add_argument("--content", choices=("masked", "errors", "full"), default="masked", help=content_help)


def run(options: argparse.Namespace) -> int:
    from llmforensics.consumers.regression import fixture

    def write(number: int, d: Diagnosis) -> str:
        written = fixture(d, options.out, name=options.name, client=options.client, content=options.content)
        hint = (
            [] if options.client or written.test in written.kept else ["Set PARSER in the test to your own function."]
        )
        return "\n".join(map(printable, [*repr(written).split("\n"), *hint]))

    try:
        return print_each(options, write, spaced=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        complain(f"{error.filename or options.out}: {(error.strerror or 'cannot be written').lower()}")
    except ValueError as problem:
        complain(problem)
    return 2
