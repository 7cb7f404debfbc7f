"""The written record of a probe: one row a check, and the calls behind each row."""

import os
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from llmforensics.calls import Calls
from llmforensics.conformance.outcome import Outcome
from llmforensics.diagnosis import Diagnosis, diagnose
from llmforensics.trace import ContentLevel

if TYPE_CHECKING:
    import pandas as pd

SCOPE = "This tests the protocol. It does not show which weights answer, or how well."
NOT_RUN = "Not run: the probe stopped early."
# From worst to best. An inconclusive check says nothing, so it has no rank.
RANKS: dict[Outcome, int] = {"fail": 0, "unreachable": 0, "unsupported": 1, "partial": 2, "pass": 3}


class Row(Struct, kw_only=True):
    name: str
    outcome: Outcome
    saw: str = ""
    advice: str | None = None
    calls: list[int] = []  # their numbers in the result's traces, the most telling first
    runs: list[Outcome] = []  # of each repeat


class Stop(Struct):
    """Why a probe ended early."""

    code: str
    summary: str
    action: str


class Change(Struct):
    name: str
    before: Outcome
    after: Outcome
    regression: bool


class Record(Struct, kw_only=True):
    """What result.json holds."""

    llmforensics_probe: Literal[1] = 1
    base_url: str = ""
    model: str = msgspec.field(default="", name="model_id")  # a file with a "model" key passes for a pasted response
    started: datetime | None = None
    seconds: float = 0.0
    scope: str = SCOPE
    stopped: Stop | None = None
    checks: list[Row]
    changes: list[Change] | None = None  # against the baseline, if there is one
    required: list[str] = []


class Result:
    """Shows as a table. `result["stop_sequences"]` is a row, and `result.open("stop_sequences")` its diagnosis."""

    def __init__(self, record: Record, calls: Calls) -> None:
        self.record, self.calls = record, calls
        self.outcomes = {row.name: row.outcome for row in record.checks}

    def __getitem__(self, name: str) -> Row:
        if name not in self.outcomes:
            raise KeyError(f"this result has no check {name!r}; it has {', '.join(self.outcomes)}")
        return next(row for row in self.record.checks if row.name == name)

    def open(self, name: str, call: int = 0, *, show_text: bool = False) -> Diagnosis:
        """The diagnosis of the call that decided a check; `call` picks another of its calls."""
        numbers = [number for number in self[name].calls if 0 <= number < len(self.calls)]
        if call >= len(numbers):
            raise LookupError(f"this result holds {len(numbers)} of the calls of {name}")
        return diagnose(self.calls[numbers[call]], show_text=show_text)

    def changes_since(self, baseline: "Result") -> list[Change]:
        """Checks that only one of the two ran are left out."""
        pairs = ((name, baseline.outcomes.get(name, after), after) for name, after in self.outcomes.items())
        return [Change(name, old, new, _is_regression(old, new)) for name, old, new in pairs if old != new]

    @property
    def unmet(self) -> list[str]:
        return [name for name in self.record.required if self.outcomes.get(name) != "pass"]

    @property
    def blockers(self) -> list[str]:
        """The checks that fail a CI job. A baseline or a list of required checks replaces "whatever fails"."""
        record = self.record
        if record.changes is None and not record.required:
            return [name for name, outcome in self.outcomes.items() if outcome in ("fail", "unreachable")]
        names = {*self.unmet, *(change.name for change in record.changes or () if change.regression)}
        return [name for name, outcome in self.outcomes.items() if name in names or outcome == "unreachable"]

    @property
    def totals(self) -> dict[str, int]:
        return dict(Counter(self.outcomes.values()).most_common())

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.record), totals=self.totals, unmet=self.unmet, blockers=self.blockers)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.to_dict()["checks"])

    def save(self, folder: str | os.PathLike[str], *, content: ContentLevel = "masked") -> None:
        """Write result.json, result.md, junit.xml and traces.jsonl."""
        from llmforensics.conformance.files import save_result

        save_result(self, folder, content)

    def __repr__(self) -> str:
        from llmforensics.views.probe_text import result_text

        return result_text(self)

    def _repr_html_(self) -> str:
        from llmforensics.views.probe_html import result_html

        return result_html(self)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=lambda outcome: RANKS.get(outcome, len(RANKS)))


def _is_regression(before: Outcome, after: Outcome) -> bool:
    """From inconclusive, only a plain failure is one."""
    return after in RANKS and RANKS[after] < RANKS.get(before, RANKS["unsupported"])
