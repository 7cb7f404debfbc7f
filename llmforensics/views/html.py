"""HTML for notebooks. Every value goes through `_text`; colours come with words, and suit both themes."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import PurePath
from typing import TYPE_CHECKING

from llmforensics.checks.catalogue import CAPTURE_COMMAND, CODES, Layer
from llmforensics.checks.chain import Step
from llmforensics.diagnosis import Diagnosis
from llmforensics.privacy.labels import printable
from llmforensics.views.terminal import OVERVIEW_ROWS, TABLE_COLUMNS, overview_footer, table_row
from llmforensics.views.wording import STATE_WORDS, about, advice, quotes, verdict_words

if TYPE_CHECKING:
    from llmforensics.calls import Calls

_COLOURS = {"failed": "#D55E00", "warned": "#E69F00", "passed": "#009E73"}
_COLOURS |= {"warning": _COLOURS["warned"], "ok": _COLOURS["passed"]}
_SIGNS = {"failed": "✕", "warned": "!", "passed": "✓", "not_captured": "?", "not_judged": "–"}
_SIGNS |= {"warning": _SIGNS["warned"], "ok": _SIGNS["passed"], "unknown": _SIGNS["not_captured"]}
_CELL = "text-align:left;vertical-align:top;padding:4px 14px 4px 8px"


class Html:
    """A fragment that a notebook shows, with a plain twin for consoles."""

    def __init__(self, markup: str, plain: str) -> None:
        self.markup, self.plain = markup, plain

    def __repr__(self) -> str:
        return self.plain

    def _repr_html_(self) -> str:
        return self.markup


def diagnosis_html(d: Diagnosis) -> str:
    chain = _table([f"<code>{step.layer}</code>", _state(step), _prose(step.saw)] for step in d.chain.steps)
    notes = _table([f"<b>{_text(name)}</b>", _prose(text)] for name, text in advice(d, quotes(d)))
    return _inert(_banner(d, about(d)) + notes + chain)


def verdict_html(d: Diagnosis, number: int | None) -> str:
    """The cause and what to do, without the evidence."""
    notes = (note for note in advice(d, ()) if note[0] not in ("Evidence", "Also", "Symptoms"))
    lines = "".join(f"<b>{name}</b><div>{_text(text)}</div>" for name, text in notes)
    grid = f'<div style="display:grid;grid-template-columns:max-content 1fr;gap:1px 12px;margin-top:6px">{lines}</div>'
    return _inert(_banner(d, about(d, number), grid))


def _banner(d: Diagnosis, subject: str, more: str = "") -> str:
    headline = f'<div style="font-size:1.15em"><b>{_text(verdict_words(d))}.</b> {_text(d.summary)}</div>'
    return _box(d.verdict, f'{headline}<div style="opacity:.75;margin-top:4px">{_text(subject)}</div>{more}')


def layer_html(d: Diagnosis, layer: Layer) -> Html:
    step = next((step for step in d.chain.steps if step.layer == layer), None)
    if step is None:
        raise ValueError(f"{layer!r} is not a layer; the layers are {', '.join(step.layer for step in d.chain.steps)}")
    paragraphs = [f"<div>{_state(step)}&ensp;{_text(step.saw)}</div>"]
    for finding in (finding for finding in d.chain.findings if finding.layer == layer):
        where = f" ({_text(finding.where)})" if finding.where else ""
        paragraphs += [
            f'<div style="margin-top:8px"><b>{_text(finding.sentence)}</b> <code>{finding.code}</code>{where}</div>',
            f"<div>{_text(CODES[finding.code].explanation)}</div>",
            f"<div><b>Next:</b> {_text(finding.action)}</div>",
        ]
    if step.state == "not_captured" and len(paragraphs) == 1:
        paragraphs.append(f"<div>{_text(f'To capture it: {CAPTURE_COMMAND}')}</div>")
    return Html(_inert(_box(step.state, "".join(paragraphs))), f"{layer}: {STATE_WORDS[step.state]}; {step.saw}")


def calls_html(calls: "Calls") -> str:
    rows = [[f"<b>{name}</b>" for name in TABLE_COLUMNS]]
    for number, d in enumerate(calls[:OVERVIEW_ROWS].diagnoses()):
        first, _, *middle, source = table_row(number, d)
        cells = (f'<span style="white-space:nowrap">{_text(cell)}</span>' for cell in middle)
        rows.append([first, _badge(d.verdict, d.verdict), *cells, _text(PurePath(source).name)])
    return _inert(f'{_table(rows)}<div style="opacity:.75">{_text(overview_footer(calls))}</div>')


def _text(text: str) -> str:
    command = escape(CAPTURE_COMMAND)
    block = f'<code style="display:block;white-space:pre-wrap;margin-top:4px">{command}</code>'
    lines = "<br>".join(escape(printable(line)) for line in text.split("\n"))
    # JupyterLab typesets what stands between dollar signs, unless an element separates them.
    return lines.replace(command, block).replace("$", "<span>$</span>")


def _prose(text: str) -> str:
    """For a cell that may hold a URL or JSON, which would otherwise push its table off the page."""
    return f'<div style="overflow-wrap:anywhere">{_text(text)}</div>'


def _inert(markup: str) -> str:
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:62em;line-height:1.45">{markup}</div>'


def _colour(state: str) -> str:
    return _COLOURS.get(state, "#888888")


def _box(state: str, markup: str) -> str:
    colour = _colour(state)
    style = f"border-left:5px solid {colour};background:{colour}1f;padding:8px 12px;margin:4px 0"
    return f'<div style="{style}">{markup}</div>'


def _badge(state: str, words: str) -> str:
    colour = _colour(state)
    style = f"border:1px solid {colour};background:{colour}2e;border-radius:4px;padding:0 6px;white-space:nowrap"
    return f'<span style="{style}">{words}</span>'


def _state(step: Step) -> str:
    return _badge(step.state, f"{_SIGNS[step.state]} {STATE_WORDS[step.state].lower()}")


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = ("".join(f'<td style="{_CELL}">{cell}</td>' for cell in row) for row in rows)
    body = "".join(f'<tr style="background:none;border-bottom:1px solid #8883">{row}</tr>' for row in cells)
    return f'<table style="table-layout:auto;font-size:inherit;margin:8px 0;border-collapse:collapse">{body}</table>'
