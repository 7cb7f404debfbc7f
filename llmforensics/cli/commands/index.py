"""Diagnose every call into Parquet tables; run it again to add what is new."""

import argparse

from llmforensics.cli.picking import complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a capture file, folder or glob")
    parser.add_argument("-o", "--out", required=True, metavar="FOLDER", help="a new folder, or an index to add to")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="how many processes (default: one a core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask cluster whose workers see the same paths")
    parser.epilog = "Exit status: 2 bad usage or something could not be read, else 3 no capture was found, else 0."


def run(options: argparse.Namespace) -> int:
    from llmforensics.fleet.indexing import index
    from llmforensics.fleet.pieces import unreadable

    try:
        done = index(options.paths, options.out, workers=options.workers, scheduler=options.scheduler)
    except (ValueError, OSError) as error:
        complain(unreadable(error, error.filename or options.out) if isinstance(error, OSError) else error)
        return 2
    for problem in done.problems:
        complain(problem)
    print(done)
    return 2 if done.problems else 0 if done.files_read or done.files_unchanged else 3
