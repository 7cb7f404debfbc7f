"""pandas frames of a comparison. Each keeps its dtypes when it has no rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd
from msgspec.structs import asdict

from llmforensics.analysis.columns import FLAG, INTEGER, SECONDS, TEXT
from llmforensics.hops.story import point_row

if TYPE_CHECKING:
    from llmforensics.hops.comparison import Comparison

_LINK = {"story": INTEGER, "upstream": TEXT, "downstream": TEXT}
_COLUMNS = {
    "points": {"story": INTEGER, "name": TEXT, "call": INTEGER, "verdict": TEXT, "cause": TEXT}
    | {"status": INTEGER, "events": INTEGER, "headers": SECONDS, "first_event": SECONDS, "total": SECONDS}
    | {"ending": TEXT, "source": TEXT},
    "links": _LINK
    | {"software": TEXT, "fault": TEXT}
    | dict.fromkeys(("headers", "first_byte", "first_event", "least", "median", "most"), SECONDS)
    | {"compression": TEXT, "change": TEXT, "changed_event": INTEGER}
    | {"closed_first": TEXT, "cancel_reached_upstream": FLAG},
    "events": _LINK | {"upstream_event": INTEGER, "downstream_event": INTEGER, "delay": SECONDS},
    "headers": _LINK | dict.fromkeys(("side", "name", "change", "before", "after"), TEXT),
    "differences": {"aspect": TEXT, "name": TEXT, "value": TEXT},
}


def comparison_frame(name: str, comparison: "Comparison") -> pd.DataFrame:
    rows = list(_rows(name, comparison))
    columns = _COLUMNS[name].items()
    return pd.DataFrame({column: pd.Series([row.get(column) for row in rows], dtype=kind) for column, kind in columns})


def _rows(name: str, comparison: "Comparison") -> Iterator[dict[str, Any]]:
    difference = comparison.difference
    if name == "differences" and difference:
        for aspect, values in difference.rows.items():
            for point, value in zip(difference.points, values, strict=True):
                yield {"aspect": aspect, "name": point.name, "value": value}
    for number, story in enumerate(comparison.stories):
        if name == "points":
            yield from ({"story": number} | point_row(point) for point in story.points)
        for link in story.links:
            where = {"story": number, "upstream": link.up.name, "downstream": link.down.name}
            if name == "links":
                change, fault = link.events.change, next((fault.code for fault in story.faults[link]), None)
                changed = {"change": change.kind, "changed_event": change.event} if change else {}
                yield link.to_dict() | where | link.delays | changed | {"fault": fault}
            elif name == "headers":
                yield from (where | asdict(header) for header in link.headers)
            elif name == "events":
                delays = link.events.delays or [float("nan")] * len(link.events.pairs)
                for (a, b), delay in zip(link.events.pairs, delays, strict=True):
                    yield where | {"upstream_event": a, "downstream_event": b, "delay": delay}
    if name == "points":
        yield from map(point_row, difference.points if difference else comparison.unmatched)
