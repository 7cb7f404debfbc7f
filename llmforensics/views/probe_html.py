"""A probe's result, and a matrix of several, for a notebook."""

from typing import TYPE_CHECKING

from llmforensics.conformance.result import SCOPE, Result, Row
from llmforensics.views.html import badge_html, box_html, inert_html, table_html, text_html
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
    banner = box_html(state, f"<b>{totals(result)}</b>{_faint(heading(result))}")
    notes = table_html([f"<b>{name}</b>", text_html(text)] for name, text in closing(result))
    rows = table_html([_name(row.name), _outcome(row), _details(row)] for row in rows_to_show(result))
    return inert_html(banner + notes + rows + _faint(SCOPE))


def matrix_html(matrix: "Matrix") -> str:
    rows = [["", *(f"<b>{text_html(title)}</b>" for title in matrix.results)]]
    for name in matrix.rows:
        cells = (_cell(result[name]) if name in result.outcomes else "" for result in matrix.results.values())
        rows.append([_name(name), *cells])
    return inert_html(table_html(rows) + _faint(f"Click a cell for what was seen. {SCOPE}"))


def _cell(row: Row) -> str:
    summary = f'<summary style="cursor:pointer;display:block">{_outcome(row)}</summary>'
    return f'<details>{summary}<div style="max-width:20em;margin-top:4px">{_details(row)}</div></details>'


def _outcome(row: Row) -> str:
    state, sign = _LOOKS[row.outcome]
    return badge_html(state, f"{sign} {row.outcome}")


def _details(row: Row) -> str:
    return text_html(row.saw) + (_faint(row.advice) if row.advice else "")


def _name(name: str) -> str:
    return f'<code style="white-space:nowrap">{text_html(name)}</code>'


def _faint(text: str) -> str:
    return f'<div style="opacity:.75">{text_html(text)}</div>'
