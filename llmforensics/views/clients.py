"""The table of clients and the ranked explanations, as text and as HTML."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llmforensics.checks.finding import count
from llmforensics.consumers.symptoms import Explanation
from llmforensics.views.html import _badge, _box, _inert, _table, _text
from llmforensics.views.terminal import _wrap, columns
from llmforensics.views.wording import _shorten, about, verdict_words

if TYPE_CHECKING:
    from llmforensics.consumers.table import Clients
    from llmforensics.consumers.trial import Row

_COLUMNS = ("client", "kind", "shows", "at fault", "where")
_DUTIES = {"answer": "shows the answer", "error": "raises", "either": "shows what arrived, or raises"}


def clients_text(table: "Clients", *, number: int | None = None, width: int = 100) -> str:
    rows = _worth_a_row(table)
    parts = [
        f"{_wrap('', _headline(table), width)}\n{about(table.diagnosis, number)}",
        table.symptom and explanations_text(table.symptom, table.explanations, width),
        columns([_COLUMNS, *map(_cells, rows)]),
        "\n".join(_wrap(f"{row.client}: ", words, width, indent=4) for row in rows if (words := _details(row))),
        "\n".join(_wrap("", note, width) for note in _footer(table)),
    ]
    return "\n\n".join(filter(None, parts))


def explanations_text(symptom: str, explanations: Sequence[Explanation], width: int) -> str:
    ranked = (_wrap(f"{n:>2}. ", f"{e.name} ({e.kind}). {e.why} {e.fix}", width) for n, e in enumerate(explanations, 1))
    return "\n".join([_wrap("", _ranking_title(symptom, explanations), width), *ranked])


def clients_html(table: "Clients") -> str:
    state = "warning" if table.broken else "ok"
    markup = _box(
        state, f'<b>{_text(_headline(table))}</b><div style="opacity:.75">{_text(about(table.diagnosis))}</div>'
    )
    if table.symptom:
        markup += f"<div><b>{_text(_ranking_title(table.symptom, table.explanations))}</b></div>" + _table(
            [str(n), f"<code>{_text(e.name)}</code>", _text(e.why), _text(e.fix)]
            for n, e in enumerate(table.explanations, 1)
        )
    rows = [[f"<b>{name}</b>" for name in ("client", "kind", "shows", "where", "mistake and fix")]]
    for row in _worth_a_row(table):
        colour = "passed" if not row.at_fault else "failed" if row.split is None else "warned"
        shows = _badge(colour, _text(f"{'✕' if row.at_fault else '✓'} {row.shows}"))
        rows.append(
            [f"<code>{_text(row.client)}</code>", row.kind, shows, _text(row.where or ""), _text(_details(row))]
        )
    return _inert(markup + _table(rows) + "".join(f'<div style="opacity:.75">{_text(n)}</div>' for n in _footer(table)))


def _headline(table: "Clients") -> str:
    d, broken = table.diagnosis, [row for row in table if row.at_fault]
    split = sum(row.split is not None for row in broken)
    wire = verdict_words(d) + (f" ({d.cause.code})" if d.cause else "")
    only = f", {split} of them only under another split" if split else ""
    return (
        f"At fault: {len(broken)} of {count(len(table.rows), 'client')}{only}. "
        f"The wire: {wire}, so a correct client {_DUTIES[table.expected]}."
    )


def _ranking_title(symptom: str, explanations: Sequence[Explanation]) -> str:
    if explanations:
        return f"What would explain {symptom}, likeliest first:"
    return (
        f"Nothing in these bytes explains {symptom}. Look at how the application shows text, or capture nearer to it."
    )


def _worth_a_row(table: "Clients") -> list["Row"]:
    return [row for row in table if row.at_fault or row.kind != "model" or row.client == "careful"]


def _cells(row: "Row") -> tuple[str, ...]:
    return row.client, row.kind, row.shows, "yes" if row.at_fault else "no", row.where or "-"


def _details(row: "Row") -> str:
    remark = row.remark and f"{row.remark[0].upper()}{row.remark[1:]}."
    quoted = row.message or (row.text if row.outcome in ("cut", "garbled") else None)
    quote = row.at_fault and quoted and f'It {"says" if row.message else "shows"}: "{_shorten(quoted)}"'
    return " ".join(part for part in (row.mistake, remark, row.fix, quote) if part)


def _footer(table: "Clients") -> Iterator[str]:
    shown = {row.client for row in _worth_a_row(table)}
    others: dict[str, list[str]] = {}
    for row in table:
        if row.client not in shown:
            others.setdefault(row.outcome, []).append(row.client)
    for outcome, names in others.items():
        yield f"Mistakes that are not to blame here ({outcome}): {', '.join(names)}."
    yield from table.notes
