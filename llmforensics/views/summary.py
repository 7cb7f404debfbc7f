"""A summary in a terminal and in a notebook."""

import shlex
import textwrap
from typing import TYPE_CHECKING, Any

import pandas as pd

from llmforensics.privacy.labels import printable
from llmforensics.views.html import box_html, inert_html, table_html, text_html
from llmforensics.views.incident import example_id
from llmforensics.views.terminal import columns

if TYPE_CHECKING:
    from llmforensics.fleet.summarising import Summary

_OPEN_AT_FIRST = ("Suspects", "Rates")


def summary_text(s: "Summary", width: int = 120, *, with_command: bool = False) -> str:
    """The command that opens an example names a local path, which a saved notebook should not hold."""
    paragraphs = [
        textwrap.fill(line, max(width, 60), break_on_hyphens=False, break_long_words=False) for line in s.headlines
    ]
    leads = [each["example"] for each in (*s.suspects, s.incident, *s.cuts) if each and each["example"]]
    if leads and with_command:
        paragraphs.append(f"An example to open:\n  {open_command(leads[0])}")
    paragraphs += [f"{title}\n{textwrap.indent(columns(_cells(frame)), '  ')}" for title, frame in s.tables.items()]
    return "\n\n".join(paragraphs)


def open_command(example: dict[str, Any]) -> str:
    source, name, started = example["source"], example_id(example), example["started"]
    picking = (
        [f"--call={name}"] if name else [f"--{edge}={started.isoformat()}" for edge in ("since", "until") if started]
    )
    return printable(
        shlex.join(["llmforensics", "diagnose", f"./{source}" if source.startswith("-") else source, *picking])
    )


def summary_html(s: "Summary") -> str:
    lines = "".join(f'<div style="margin:5px 0">{text_html(line)}</div>' for line in s.headlines)
    parts = [box_html("failed" if s.incident else "warned" if s.suspects else "", lines)]
    for title, frame in s.tables.items():
        header, *rows = ([text_html(cell) for cell in row] for row in _cells(frame))
        table = table_html([[f"<b>{cell}</b>" for cell in header], *rows])
        state = " open" if title in _OPEN_AT_FIRST else ""
        parts.append(
            f'<details{state}><summary style="cursor:pointer"><b>{text_html(title)}</b></summary>{table}</details>'
        )
    return inert_html("".join(parts))


def _cells(frame: pd.DataFrame) -> list[list[str]]:
    return [[printable(cell) for cell in row] for row in [list(frame.columns), *frame.to_numpy().tolist()]]
