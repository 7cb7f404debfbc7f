"""How calls ended for their users: in all, by cause, and over time."""

import numpy as np
import pandas as pd

from llmforensics.checks.catalogue import CODES
from llmforensics.fleet.chains import Fleet
from llmforensics.fleet.exchanges import Array
from llmforensics.fleet.odds import rate

EMPTY = ("body_empty", "no_events", "choices_empty", "output_empty", "reasoning_only", "reasoning_exhausted")
UNFINISHED = ("body_truncated", "event_unterminated", "finish_missing")
PARSE_ERROR = (
    *(code for code, row in CODES.items() if row.layer in ("media_type", "events") and code not in EMPTY + UNFINISHED),
    *("encoding_mismatch", "invalid_utf8", "unknown_shape", "event_order", "tool_args_invalid"),
    *("tool_args_not_string", "tool_call_malformed", "json_wrapped", "json_malformed"),
)
LATE = tuple(code for code, row in CODES.items() if row.layer == "timing")
_STEPS = (1, 10, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400)
_MOST_STEPS = 72


def outcomes(fleet: Fleet) -> dict[str, Array]:
    """Which calls had each outcome. The three after the first are kinds of it."""
    rows, last = fleet.rows, fleet.last
    failed, cause = rows.failed[last], rows.labels("cause").at(last)
    http_error = rows.refused[last]
    return {
        "silent_failure": failed & ~http_error,
        "empty": failed & cause.among(EMPTY),
        "parse_error": failed & cause.among(PARSE_ERROR),
        "unfinished": failed & cause.among(UNFINISHED),
        "http_error": http_error,
        "late": fleet.judged & ~failed & rows.labels("codes").where(lambda codes: has_any(codes, LATE))[last],
        "retried": fleet.judged & (fleet.attempts > 1),
    }


def has_any(codes: str, wanted: tuple[str, ...]) -> bool:
    return any(code in wanted for code in codes.split())


def rates(fleet: Fleet, had: dict[str, Array]) -> pd.DataFrame:
    """Cancelled and unknown calls are shares of all calls, and are left out of the other rates."""
    weight = fleet.weight
    table = [{"outcome": name, **rate(weight[mask], weight[fleet.judged & ~mask])} for name, mask in had.items()]
    for name, mask in (("cancelled", fleet.cancelled), ("unknown", fleet.unknown)):
        table.append({"outcome": name, **rate(weight[mask], weight[~mask])})
    # What a dashboard counts, with no regard to whether a retry made up for it.
    rows = fleet.rows
    refused, attempts = rows.refused, fleet.is_attempt & ~rows.cancelled
    each_attempt = rate(rows.weight[attempts & refused], rows.weight[attempts & ~refused])
    return pd.DataFrame([*table, {"outcome": "http_error_by_attempt", **each_attempt}])


def failures(fleet: Fleet) -> pd.DataFrame:
    """One row a call that failed in the end."""
    calls = np.flatnonzero(fleet.rows.failed[fleet.last])
    frame = pd.DataFrame({"calls": fleet.weight[calls], "started": fleet.started[calls]})
    for name in ("layer", "cause"):
        codes, names = fleet.rows.labels(name).at(fleet.last[calls])
        frame[name] = pd.Categorical.from_codes(codes - 1, pd.Index(names[1:], dtype="string"))
    return frame


def causes(failed: pd.DataFrame, judged: float) -> pd.DataFrame:
    table = failed.groupby(["layer", "cause"], observed=True)["calls"].sum().sort_values(ascending=False).reset_index()
    return _with_rate(table, judged)


def over_time(fleet: Fleet, had: dict[str, Array], failed: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rate of each outcome in each step of time, and of each cause."""
    started, weight = fleet.started[: fleet.dated], (fleet.weight * fleet.judged)[: fleet.dated]
    begin, end = (started[0], started[-1]) if fleet.dated else (0, -1)
    step = next(
        (s for s in _STEPS if end - begin <= s * _MOST_STEPS), 86400 * np.ceil((end - begin) / 86400 / _MOST_STEPS)
    )
    edges = np.arange(begin // step, end // step + 1) * step
    slots = np.repeat(np.arange(len(edges)), np.diff(np.searchsorted(started, edges), append=len(started)))
    totals = np.bincount(slots, weight, len(edges))
    divisor = np.where(totals > 0, totals, np.nan)
    times = pd.to_datetime(edges.astype("datetime64[s]"), utc=True)
    timeline = pd.DataFrame({"time": times, "calls": totals.round().astype(int)})
    for name, mask in had.items():
        hit = np.flatnonzero(mask[: fleet.dated])
        timeline[name] = np.bincount(slots[hit], weight[hit], len(edges)) / divisor
    timeline.attrs["step"] = float(step)
    dated = failed.dropna(subset="started")
    dated = dated.assign(time=np.searchsorted(edges, dated["started"], side="right") - 1)
    by_cause = dated.groupby(["time", "layer", "cause"], observed=True)["calls"].sum().reset_index()
    slot = by_cause["time"].to_numpy()
    return timeline, _with_rate(by_cause.assign(time=times[slot]), divisor[slot])


def _with_rate(table: pd.DataFrame, judged: Array | float) -> pd.DataFrame:
    table = table.astype({"layer": "string", "cause": "string"})
    return table.assign(calls=table["calls"].round().astype(int), rate=table["calls"] / judged)
