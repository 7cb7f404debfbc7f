"""What a report is made of. Every string is plain text, and only a renderer turns it into markup."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from llmforensics.checks.catalogue import CAPTURE_COMMAND
from llmforensics.checks.finding import State
from llmforensics.privacy.labels import printable
from llmforensics.views.wording import state_label

_OWN_COMMAND = re.compile(rf"`(llmforensics [\w .-]+)`|({re.escape(CAPTURE_COMMAND)})", re.ASCII)
_LONGEST_CELL = 1200  # a header value may have any length


class Badge(Struct, frozen=True):
    state: State

    @property
    def words(self) -> str:
        return state_label(self.state)


class Prose(Struct, frozen=True):
    """A paragraph, which keeps its line breaks."""

    text: str
    aside: bool = False


class Fields(Struct, frozen=True):
    rows: Sequence[tuple[str, str]]


class Table(Struct, frozen=True):
    heading: Sequence[str]
    rows: Sequence[Sequence[str | Badge]]


class Verbatim(Struct, frozen=True):
    caption: str
    text: str


class Picture(Struct, frozen=True):
    caption: str
    url: str  # a data: URL


Block = Prose | Fields | Table | Verbatim | Picture


class Section(Struct, frozen=True):
    title: str
    blocks: Sequence[Block]


class Document(Struct, frozen=True):
    title: str
    subtitle: str
    badge: Badge
    lead: str
    facts: Fields
    sections: Sequence[Section]


def fields(*rows: tuple[str, object]) -> Fields:
    """The rows that have something to say."""
    return Fields([(name, text) for name, text in rows if text and isinstance(text, str)])


def lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4)) for line in text.replace("\r\n", "\n").split("\n")]


def clip(text: str) -> str:
    """One line of bounded length."""
    return printable(text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]} [...]")


def runs(line: str) -> Iterator[tuple[Literal["text", "code"], str]]:
    """A line in pieces, so that the toolkit's own commands can be set as code."""
    for position, piece in enumerate(_OWN_COMMAND.split(line)):
        if piece:
            yield "code" if position % 3 else "text", piece
