"""Which attribute, or pair of them, best separates bad calls from good."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from llmforensics.fleet.chains import Fleet
from llmforensics.fleet.exchanges import Array, Labelled
from llmforensics.fleet.odds import MATERIAL, NEARLY, coarseness, evidence, needed, rate
from llmforensics.fleet.onset import Incident, Trouble

# Of those that separate equally well, the earlier is named first.
_NAMED = (
    *("model", "echoed_model", "fingerprint", "server", "via", "client"),
    *("host", "hop", "entry_point", "protocol", "stream"),
)
_MOST_VALUES = 40  # of one attribute: those with the most bad calls
_MOST_CALLS = 25_000  # bad ones, and good ones, to search in; the counts that are shown come from all
_PAIRED = 4  # each half of a telling pair tells something alone, so one half is among the best few
_MOST_SUSPECTS = 5


class _Attribute(NamedTuple):
    name: str
    levels: Array  # of each call that is searched
    choices: Array  # choice by level: whether the choice takes that level in
    values: list[Any]  # of each choice: a code, or for a number the bounds (at least, below)


class _Candidate(NamedTuple):
    score: float
    parts: tuple[tuple[_Attribute, int], ...]

    def members(self) -> Array:
        return np.logical_and.reduce([a.choices[choice][a.levels] > 0 for a, choice in self.parts])  # type: ignore[no-any-return]


def find_suspects(fleet: Fleet, kinds: list[Trouble], incident: Incident | None) -> list[dict[str, Any]]:
    """Best first, for the kind of trouble that has the best one.

    During an incident, a suspect has to explain the bad calls at least as well as the clock does.
    """
    during = np.full(len(fleet), incident is None)
    if incident:
        during[incident.start : incident.stop] = True
    columns = {name: fleet.rows.labels(name) for name in _NAMED} | fleet.rows.tags
    search = _Search(fleet, kinds, during, columns)
    searched = [(trouble, best) for trouble in kinds if (best := search.best(trouble))]
    if not searched:
        return []
    top = max(best[0].score for _, best in searched)
    trouble, candidates = next(each for each in searched if each[1][0].score >= NEARLY * top)
    bad = np.zeros(len(fleet), bool)
    bad[trouble.bad] = True
    found = []
    for candidate in candidates:
        members, words = np.ones(len(fleet.rows), bool), {}
        for attribute, choice in candidate.parts:
            name, value = attribute.name, attribute.values[choice]
            if name in columns:
                members &= columns[name].codes == value
                words[name] = columns[name].names[value]
            else:
                members &= (fleet.rows[name] >= value[0]) & (fleet.rows[name] < value[1])
                words[name] = f">= {value[0]:.0f}" if value[0] else f"< {value[1]:.0f}"
        suspect = _describe(fleet, bad, during, members[fleet.first])
        if suspect["with"]["rate"] >= MATERIAL * suspect["without"]["rate"]:
            found.append({"attributes": words, "trouble": trouble.name, "evidence": candidate.score, **suspect})
    return found


def _describe(fleet: Fleet, bad: Array, during: Array, members: Array) -> dict[str, Any]:
    """Against the other calls of the same time; or against all others, if the change reached nearly every call."""
    inside, others = members & during, ~members & during & fleet.judged
    concurrent = np.count_nonzero(others) >= 0.05 * np.count_nonzero(inside)
    others = others if concurrent else ~members & fleet.judged
    hit, weight = np.flatnonzero(inside & bad), fleet.weight
    return {
        "with": rate(weight[hit], weight[inside & ~bad & fleet.judged]),
        "without": rate(weight[others & bad], weight[others & ~bad]),
        "share_of_bad": float(weight[hit].sum() / weight[bad & during].sum()),
        "example": fleet.rows.example(fleet.first[hit[len(hit) // 2]]) if len(hit) else None,
    }


class _Search:
    def __init__(self, fleet: Fleet, kinds: list[Trouble], during: Array, columns: dict[str, Labelled]) -> None:
        bad, dice, self.kinds = np.zeros(len(fleet), bool), np.random.default_rng(0), len(kinds)
        for trouble in kinds:
            bad[trouble.bad] = True
        groups = [np.flatnonzero(mask) for mask in (bad, fleet.judged & ~bad)]
        kept = [g if len(g) <= _MOST_CALLS else dice.choice(g, _MOST_CALLS, replace=False) for g in groups]
        self.calls = calls = np.concatenate(kept)
        self.weight = np.concatenate(
            [fleet.weight[k] * len(g) / max(len(k), 1) for k, g in zip(kept, groups, strict=True)]
        )
        self.bad, self.during, rows = bad[calls], during[calls], fleet.first[calls]
        attributes = [_named(name, column.at(rows), self.bad) for name, column in columns.items()]
        attributes += [_ordered(name, fleet.rows[name][rows]) for name in ("prompt_bytes", "max_tokens")]
        self.attributes = [each for each in attributes if each.values and each.levels.min() < each.levels.max()]
        self.everything = _Attribute("", np.zeros(len(calls), int), np.ones((1, 1)), [None])

    def best(self, trouble: Trouble) -> list[_Candidate]:
        """The best, those as good as it, and those that explain bad calls which the ones before leave."""
        self.bad = np.isin(self.calls, trouble.bad, kind="table")
        if self.bad.all() or not self.bad.any():
            return []
        choices = sum(len(attribute.values) for attribute in self.attributes)
        bar = needed(2 * choices * self.kinds)
        chosen: list[_Candidate] = []
        left = np.ones(len(self.bad), bool)
        for candidate in sorted(
            self._candidates(bar, needed(choices**2 * self.kinds)), key=lambda each: -round(each.score, 6)
        )[:20]:
            members = candidate.members()
            as_good = not chosen or candidate.score >= chosen[0].score - bar
            named = {a.name for each in chosen for a, _ in each.parts}
            again = any(a.name in named for a, _ in candidate.parts)
            mask = _Attribute("", members.astype(int), np.array([[0.0, 1.0]]), [None])
            if (as_good and not again) or self._scores(mask, self.everything, self.weight * left, bar)[0, 0] >= bar:
                chosen.append(candidate)
                left &= ~members
        return chosen[:_MOST_SUSPECTS]

    def _candidates(self, bar: float, pair_bar: float) -> Iterator[_Candidate]:
        alone = {a.name: self._scores(a, self.everything, self.weight, bar)[:, 0] for a in self.attributes}
        for attribute in self.attributes:
            scores = alone[attribute.name]
            yield from (_Candidate(float(scores[n]), ((attribute, int(n)),)) for n in np.flatnonzero(scores >= bar))
        leading = sorted(alone, key=lambda name: -alone[name].max())[:_PAIRED]
        for one, other in combinations(self.attributes, 2):
            if one.name in leading or other.name in leading:
                scores = self._scores(one, other, self.weight, pair_bar)
                # A pair has to say clearly more than either half.
                scores *= scores >= np.maximum.outer(alone[one.name], alone[other.name]) + pair_bar
                row, column = np.unravel_index(scores.argmax(), scores.shape)
                if scores[row, column]:
                    yield _Candidate(float(scores[row, column]), ((one, int(row)), (other, int(column))))

    def _scores(self, one: _Attribute, other: _Attribute, weight: Array, bar: float) -> Array:
        """The evidence for each choice of one with each choice of the other."""
        shape = (2, 2, one.choices.shape[1], other.choices.shape[1])
        cells = ((self.during * 2 + self.bad) * shape[2] + one.levels) * shape[3] + other.levels
        # By power of the weight, during the incident or not, bad or not, and level of each.
        sums = np.array([np.bincount(cells, w, np.prod(shape)).reshape(shape) for w in (weight, weight**2)])
        inside, whole = one.choices @ sums @ other.choices.T, sums.sum((3, 4), keepdims=True)
        ever, then = _evidence(inside.sum(1), whole.sum(1)), _evidence(inside[:, 1], whole.sum(1))
        clock = _evidence(whole[:, 1], whole.sum(1))
        scores: Array = np.maximum(ever * (ever >= clock - bar), then * (then >= clock + bar))
        return scores


def _evidence(inside: Array, whole: Array) -> Array:
    outside = np.maximum(whole - inside, 0)
    scale = np.maximum(coarseness(*inside), coarseness(*outside))
    (good, bad), (good_out, bad_out) = inside[0] / scale, outside[0] / scale
    return evidence(bad, good, bad_out, good_out)


def _named(name: str, column: Labelled, bad: Array) -> _Attribute:
    """A missing value is never a suspect: an error echoes no model because it is an error."""
    hits = np.bincount(column.codes[bad], minlength=len(column.names))
    codes = [int(code) for code in np.argsort(-hits, kind="stable")[:_MOST_VALUES] if code and hits[code]]
    level = np.zeros(len(column.names), int)
    level[codes] = np.arange(1, len(codes) + 1)
    return _Attribute(name, level[column.codes], np.eye(len(codes) + 1)[1:], codes)


def _ordered(name: str, numbers: Array) -> _Attribute:
    """Its choices are "at least" and "below" each of its values, or each power of two if it has many."""
    known = numbers >= 0
    edges = np.unique(numbers[known])
    if len(edges) > 12:
        edges = np.unique(2 ** np.floor(np.log2(np.maximum(edges, 1))))
    levels = np.where(known, np.searchsorted(edges[1:], numbers, side="right") + 1, 0)
    values = [bounds for edge in edges[1:] for bounds in ((edge, np.inf), (0, edge))]
    choices = [[False, *((edges >= low) & (edges < high))] for low, high in values]
    return _Attribute(name, levels, np.array(choices, float), values)
