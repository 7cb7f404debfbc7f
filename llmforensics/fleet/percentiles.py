"""Percentiles of each phase, in all and by attribute. Histograms make them weighted, quick, and good to 1%."""

import numpy as np
import pandas as pd

from llmforensics.facts.timeline import PHASES
from llmforensics.fleet.chains import Fleet
from llmforensics.fleet.exchanges import Array, Labelled

_BY = ("host", "model", "client", "hop", "stream")
_SHARES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_MOST_VALUES = 12
# The top bits of a float32 are its logarithm, in 128 steps for each doubling.
_SHORTEST, _LONGEST = np.float32(2**-14), np.float32(2**18)
_FIRST_BIN, _BINS = int(_SHORTEST.view(np.int32)) >> 16, 32 * 128 + 2


def percentiles(fleet: Fleet) -> pd.DataFrame:
    """Of the exchanges at every hop, but for cancels and HTTP errors, which would make an outage look fast."""
    rows = fleet.rows
    weight = rows.weight * (fleet.distinct & ~rows.cancelled & ~rows["followed"] & ~(rows["status"] >= 400))
    columns = {name: rows.labels(name) for name in _BY} | rows.tags
    columns = {name: column.commonest(_MOST_VALUES) for name, column in columns.items()}
    # An attribute with one value would only repeat the row for all.
    columns = {name: column for name, column in columns.items() if column.codes.min() < column.codes.max()}
    columns = {"all": Labelled(np.ones(len(rows), np.int32), [None, "all"])} | columns
    offsets = {name: column.codes.astype(np.intp) * _BINS for name, column in columns.items()}
    table = []
    for phase in PHASES:
        if np.isnan(rows[phase]).all():
            continue
        bins = _bins(rows[phase])
        for name, column in columns.items():
            counts = np.bincount(offsets[name] + bins, weight, len(column.names) * _BINS).reshape(-1, _BINS)
            for value, below in zip(column.names, counts[:, :-1].cumsum(axis=1), strict=True):
                if value is not None and below[-1]:
                    marks = np.searchsorted(below, np.array(list(_SHARES.values())) * below[-1])
                    table.append((phase, name, value, round(below[-1]), *map(_seconds, marks)))
    return pd.DataFrame(table, columns=["phase", "by", "value", "calls", *_SHARES])


def _bins(seconds: Array) -> Array:
    """A missing time goes to the last bin."""
    bits = np.clip(seconds.astype(np.float32), _SHORTEST, _LONGEST).view(np.uint32)
    return np.minimum((bits >> 16) - _FIRST_BIN, _BINS - 1).astype(np.intp)


def _seconds(number: int) -> float:
    middle = np.int32((number + _FIRST_BIN) << 16 | 1 << 15).view(np.float32)
    return float(f"{middle:.3g}") if number else 0.0
