"""Retries that make things worse, and the tokens that they cost."""

from typing import Any

import numpy as np

from llmforensics.fleet.chains import Fleet
from llmforensics.fleet.exchanges import Array

STORM_ATTEMPTS = 5  # the SDKs stop at three
_AT_ONCE = 0.1  # seconds
PATTERNS = {
    "storm": f"made {STORM_ATTEMPTS} attempts or more",
    "futile": "resent, unchanged, a request that cannot succeed",
    "retry_after_ignored": "came back before Retry-After allowed",
    "no_backoff": "retried at once, or never waited longer",
    "after_partial_output": "started again after part of an answer",
    "any": "retried",
}


def retry_patterns(fleet: Fleet, tokens: Array) -> list[dict[str, Any]]:
    """One entry for each pattern that occurs. `tokens` is what each row used; a replaced attempt's are wasted."""
    rows = fleet.rows
    call, row, before = (fleet.retries[name].to_numpy() for name in ("call", "row", "before"))
    wait = rows["started"][row] - rows["started"][before] - rows["total"][before]
    asked = rows["retry_after"][before]
    waits = fleet.retries.assign(wait=wait).groupby("call")["wait"]
    # Jitter can make a wait shorter than the one before it, so a chain is judged as a whole.
    flat = (fleet.attempts[call] > 3) & (waits.transform("max") < 1.25 * waits.transform("first")).to_numpy()
    unchanged = (rows["request_key"][row] == rows["request_key"][before]) & (rows["request_key"][row] != 0)
    advice, refused = rows.labels("retry").at(before), rows["status"][before] >= 300
    shown = {
        "storm": fleet.attempts[call] >= STORM_ATTEMPTS,
        "futile": refused & (advice.among(("never",)) | (advice.among(("change_request",)) & unchanged)),
        "retry_after_ignored": wait < 0.9 * asked - 0.02,
        "no_backoff": rows.failed[before] & ~(wait >= 0.9 * asked) & ((wait < _AT_ONCE) | flat),
        "after_partial_output": rows["output_chars"][before] > 0,
        "any": np.ones(len(call), bool),
    }
    clients, found = rows.labels("client"), []
    for name, mask in shown.items():
        if mask.any():
            weight, retried = fleet.weight[call[mask]], row[mask]
            found.append(
                {
                    "pattern": name,
                    "calls": round(fleet.weight[np.unique(call[mask])].sum()),
                    "retries": round(weight.sum()),
                    "wasted_tokens": round((weight * tokens[before[mask]]).sum()),
                    "mostly_from": clients.names[np.bincount(clients.codes[retried]).argmax()],
                    "example": rows.example(retried[len(retried) // 2]),
                }
            )
    return found
