"""When a model began to answer under a new name or fingerprint."""

from typing import Any

import numpy as np
import pandas as pd

from llmforensics.fleet.chains import Fleet
from llmforensics.fleet.exchanges import moment
from llmforensics.fleet.odds import needed, newness

_MOST_MODELS, _MOST_VALUES, _MOST_CHANGES = 30, 200, 20


def find_drift(fleet: Fleet) -> list[dict[str, Any]]:
    """In order of time. Values that take turns from the start, as fingerprints do, are no drift."""
    rows, answers = fleet.rows, fleet.last[: fleet.dated]
    models = rows.labels("model").at(answers).commonest(_MOST_MODELS)
    columns = {name: rows.labels(name).at(answers).commonest(_MOST_VALUES) for name in ("echoed_model", "fingerprint")}
    changes = []
    for model in range(1, len(models.names)):
        own = np.flatnonzero(models.codes == model)
        for name, column in columns.items():
            calls = own[column.codes[own] > 0]
            codes = column.codes[calls]
            for code in (values := pd.unique(codes))[1:]:
                seen = np.flatnonzero(codes == code)
                if newness(seen) >= needed(len(values) * len(models.names)):
                    changes.append(
                        {
                            "model": models.names[model],
                            "attribute": name,
                            "before": column.names[np.bincount(codes[: seen[0]]).argmax()],
                            "after": column.names[code],
                            "first_seen": moment(fleet.started[calls[seen[0]]]),
                            "last_seen": moment(fleet.started[calls[seen[-1]]]),
                            "calls": round(fleet.weight[calls[seen]].sum()),
                        }
                    )
    return sorted(sorted(changes, key=lambda each: -each["calls"])[:_MOST_CHANGES], key=lambda each: each["first_seen"])
