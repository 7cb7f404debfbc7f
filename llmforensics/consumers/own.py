"""Finds the user's own function by its name, module:function."""

import sys
from functools import reduce
from importlib import import_module
from pathlib import Path

from llmforensics.consumers.running import Parser


def split_name(name: str) -> tuple[str, str]:
    module, _, function = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
        raise ValueError(f"{name!r} is not MODULE:FUNCTION, such as myapp.llm:read_answer")
    return module, function


def find_parser(parser: Parser | str) -> Parser:
    """The current folder is searched first, as `python -m` does."""
    if not isinstance(parser, str):
        if not callable(parser):
            raise TypeError(f"a client is a function or its name as MODULE:FUNCTION, not {type(parser).__name__}")
        return parser
    module, function = split_name(parser)
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found: object = reduce(getattr, function.split("."), import_module(module))
    except (Exception, SystemExit) as error:  # importing runs the user's code
        raise ValueError(f"cannot load {parser}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise ValueError(f"{parser} is not a function")
    return found
