"""Does the summary find what was planted, and nothing else? python -m tests.benchmarks.incidents"""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from statistics import median

import llmforensics as lf
from llmforensics.fleet.traffic import CULPRITS, Day

SEEDS = range(20)
ONSET_MINUTES = 15


def trial(incident, seed, sample=1):
    """Whether the top suspect is the culprit and nothing more, and by how many minutes the onset is off."""
    day = Day(incident, seed=seed, sample=sample)
    s = lf.summary(day)
    if incident is None:
        return bool(s.suspects), bool(s.incident), bool(s.cuts), bool(s.drift)
    right = bool(s.suspects) and list(s.suspects[0]["attributes"].items()) == [CULPRITS[incident]]
    began = s.incident and s.incident["began"]
    return right, abs((began - day.began).total_seconds()) / 60 if began else float("inf")


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for sample, incident in product((1, 0.1), (*CULPRITS, None)):
            results = list(pool.map(trial, [incident] * len(SEEDS), SEEDS, [sample] * len(SEEDS)))
            if incident is None:
                named = map(sum, zip(*results, strict=True))
                said = "named {} suspects, {} incidents, {} cut clusters, {} drifts".format(*named)
            else:
                errors = [minutes for _, minutes in results]
                both = sum(right and minutes <= ONSET_MINUTES for right, minutes in results)
                said = f"suspect right {sum(right for right, _ in results)}, with the onset {both}; "
                said += f"onset off by {median(errors):.1f} min (median), {max(errors):.1f} at most"
            print(f"{incident or 'nothing':<12} sample {sample:<4} of {len(SEEDS)} seeds: {said}", flush=True)
