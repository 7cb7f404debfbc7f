"""Cuts that cluster at one duration, silence or size. Faults scatter; a setting does not."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from llmforensics.fleet.chains import Fleet
from llmforensics.fleet.exchanges import Array
from llmforensics.fleet.odds import needed
from llmforensics.fleet.rates import UNFINISHED

# The least value that can be a setting, and what it would be. A silence is also a duration, so it goes first.
MEASURES = {
    "silence": (1.0, "an idle timeout"),
    "total": (1.0, "a limit on total time"),
    "bytes": (1024, "a buffer or size limit"),
}
_WIDTH, _SURROUNDINGS = 0.03, 0.6  # of a cluster, and of what it is compared with, on a log scale
_FEWEST, _MOST_CLUSTERS = 4, 3


def cut_rows(fleet: Fleet) -> pd.DataFrame:
    """One row an exchange that was cut. Cancels are among them, since a client's timeout looks like one."""
    rows = fleet.rows
    stopped = rows.labels("cause").among((*UNFINISHED, "json_invalid", "no_response"))
    timed_out = np.isin(rows["status"], (408, 504, 524))
    cut = np.flatnonzero(fleet.is_attempt & (rows.failed | rows.cancelled) & (stopped | timed_out))
    frame = pd.DataFrame({name: rows[name][cut].astype(float) for name in MEASURES}, cut)
    frame.loc[timed_out[cut], "bytes"] = np.nan  # an error page always has the same size
    by_client = rows.labels("ending").at(cut).among(("closed", "cancel", "timeout", "idle_timeout", "pool"))
    return frame.assign(weight=rows.weight[cut], by_client=by_client)


def find_clusters(fleet: Fleet, cuts: pd.DataFrame) -> list[dict[str, Any]]:
    """The largest first. The same calls are not reported again under another measure."""
    found = [(name, members) for name, (least, _) in MEASURES.items() for members in _clusters(cuts[name], least)]
    clusters, explained = [], pd.Series(False, cuts.index)
    for name, members in sorted(found, key=lambda each: -len(each[1]) * (1.1 if each[0] == "silence" else 1)):
        if explained[members].mean() < 0.8:
            explained[members] = True
            cluster = cuts.loc[members]
            clusters.append(
                {
                    "measure": name,
                    "at": float(cluster[name].median()),
                    "calls": round(cluster["weight"].sum()),
                    "share_of_cuts": float(cluster["weight"].sum() / cuts["weight"].sum()),
                    "ended_by": "client" if cluster["by_client"].mean() > 0.5 else "server or proxy",
                    "suggests": MEASURES[name][1],
                    "example": fleet.rows.example(members[len(members) // 2]),
                }
            )
    return clusters


def _clusters(values: "pd.Series[float]", least: float) -> Iterator[Array]:
    values = values[values >= least].sort_values()
    logs, rows = np.log(values.to_numpy()), values.index.to_numpy()
    for _ in range(_MOST_CLUSTERS):
        if len(logs) < _FEWEST:
            return
        starts, ends = np.arange(len(logs)), np.searchsorted(logs, logs + _WIDTH, side="right")
        near = ends - starts
        # Only the busier side counts, so that the edge of a broad hump is no cluster.
        side = np.maximum(
            starts - np.searchsorted(logs, logs - _SURROUNDINGS / 2),
            np.searchsorted(logs, logs + _WIDTH + _SURROUNDINGS / 2) - ends,
        )
        share, fair = near / (near + side), _WIDTH / (_WIDTH + _SURROUNDINGS / 2)
        score = near * np.log(share / fair) + side * np.log(np.maximum(1 - share, 1e-9) / (1 - fair))
        best = int((score := score * (share > 3 * fair) * (near >= _FEWEST)).argmax())
        if score[best] < needed(len(MEASURES) * len(logs)):
            return
        yield rows[best : ends[best]]
        apart = np.abs(logs - logs[best] - _WIDTH / 2) > 1.5 * _WIDTH
        logs, rows = logs[apart], rows[apart]
