"""Options that several commands share, and the checking of their values."""

import argparse
from collections.abc import Callable
from typing import TypeVar, get_args

from llmforensics.trace import ContentLevel

_Value = TypeVar("_Value")


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    content_help = "how much text to keep: no body, filler (the default), filler and error messages, or all"
    parser.add_argument("--content", choices=get_args(ContentLevel), default="masked", help=content_help)
    parser.add_argument("--hop", metavar="NAME", help="where on the way the calls were seen, such as gateway")
    tag_help = "a label of your own, such as symptom=blank; it is written as it is"
    parser.add_argument("--tag", action="append", default=[], type=checked(_tag), metavar="KEY=VALUE", help=tag_help)


def add_listening_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=checked(_port), default=0, help="the port to listen on (default: a free one)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")


def checked(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """argparse shows the message of an ArgumentTypeError only."""

    def parse_or_explain(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_or_explain


def _tag(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ValueError(f"{text!r} is not KEY=VALUE")
    return key, value


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ValueError(f"{text!r} is not a port number")
    return int(text)
