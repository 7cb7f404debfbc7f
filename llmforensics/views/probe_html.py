"""A probe's result, and a matrix of several, for a notebook."""

from typing import TYPE_CHECKING

from llmforensics.conformance.result import SCOPE, Result, Row
from llmforensics.views.html import _badge, _box, _inert, _table, _text
from llmforensics.views.probe_wording import closing, heading, rows_to_show, totals

if TYPE_CHECKING:
    from llmforensics.conformance.comparing import Matrix

_LOOKS = {
    "pass": ("passed", "✓"),
    "partial": ("warned", "!"),
    "fail": ("failed", "✕"),
    "unreachable": ("failed", "✕"),
    "unsupported": ("other", "–"),
    "inconclusive": ("other", "?"),
}


def result_html(result: Result) -> str:
    state = "failed" if result.blockers else "passed" if set(result.totals) == {"pass"} else "warned"
    banner = _box(state, f"<b>{totals(result)}</b>{_faint(heading(result))}")
    notes = _table([f"<b>{name}</b>", _text(text)] for name, text in closing(result))
    rows = _table([_name(row.name), _outcome(row), _details(row)] for row in rows_to_show(result))
    return _inert(banner + notes + rows + _faint(SCOPE))


def matrix_html(matrix: "Matrix") -> str:
    rows = [["", *(f"<b>{_text(title)}</b>" for title in matrix.results)]]
    for name in matrix.rows:
        cells = (_cell(result[name]) if name in result.outcomes else "" for result in matrix.results.values())
        rows.append([_name(name), *cells])
    return _inert(_table(rows) + _faint(f"Click a cell for what was seen. {SCOPE}"))


def _cell(row: Row) -> str:
    summary = f'<summary style="cursor:pointer;display:block">{_outcome(row)}</summary>'
    return f'<details>{summary}<div style="max-width:20em;margin-top:4px">{_details(row)}</div></details>'


def _outcome(row: Row) -> str:
    state, sign = _LOOKS[row.outcome]
    return _badge(state, f"{sign} {row.outcome}")


def _details(row: Row) -> str:
    return _text(row.saw) + (_faint(row.advice) if row.advice else "")


def _name(name: str) -> str:
    return f'<code style="white-space:nowrap">{_text(name)}</code>'


def _faint(text: str) -> str:
    return f'<div style="opacity:.75">{_text(text)}</div>'
