"""Marks an answer, says why each part is right or wrong, and adds marks up by layer."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from llmforensics.training.choices import ACTIONS, CAUSES, LAYERS, causes_in
from llmforensics.training.incident import Incident

_UNPROVEN = "It may be so, but this capture cannot prove it."


class Mark(NamedTuple):
    right: bool
    given: str
    comment: str


class Marks(NamedTuple):
    layer: Mark
    cause: Mark
    action: Mark


class Tally(NamedTuple):
    """The incidents of one layer, and how often each part of the answer was right."""

    dealt: int
    layer: int
    cause: int
    action: int


def mark(incident: Incident, layer: str, cause: str, action: str, opened: Collection[str]) -> Marks:
    for name, value, known in (("layer", layer, LAYERS), ("action", action, ACTIONS)):
        if value not in known:
            raise ValueError(f"the {name} must be one of {', '.join(known)}, not {value!r}")
    if cause not in causes_in(layer):
        raise ValueError(f"a cause in {layer} must be one of {', '.join(causes_in(layer))}, not {cause!r}")
    return Marks(_mark_layer(incident, layer, opened), _mark_cause(incident, cause), _mark_action(incident, action))


def _mark_layer(incident: Incident, layer: str, opened: Collection[str]) -> Mark:
    right = any(CAUSES[cause].layer == layer for cause in incident.causes)
    comment = "" if right else f"{_why_not(incident, layer)} The answer is “{LAYERS[incident.layer]}”."
    if not right and incident.layer not in (*opened, "none", "unknown"):
        comment += " You did not open that evidence."
    return Mark(right, LAYERS[layer], comment)


def _why_not(incident: Incident, layer: str) -> str:
    d = incident.d
    if layer == "unknown":
        return "This capture holds enough to tell."
    if _cannot_tell(incident, layer):
        return _UNPROVEN
    if layer == "none":
        return "The bytes are sound, but the app did not show them." if d.cause is None else "One layer has a fault."
    if layer == "client":
        return "The app showed the whole answer." if d.cause is None else "The fault is there before any client reads."
    step = next(step for step in d.chain.steps if step.layer == layer)
    if step.state == "failed":
        return "That layer fails too, but an earlier one fails first, and the walk goes from the outside in."
    if step.state == "warned":
        return "That layer has a fault too, but it is not the main one."
    if any(symptom.layer == layer for symptom in d.chain.symptoms):
        return f"What you saw there is a symptom: {step.saw}."
    return f"That layer {'passed' if step.state == 'passed' else 'cannot be judged'}: {step.saw}."


def _cannot_tell(incident: Incident, layer: str) -> bool:
    """Whether a fault in this layer could hide in what the capture lacks."""
    passed = {step.layer for step in incident.d.chain.steps if step.state == "passed"}
    ruled_out = passed & {"request", "status", "media_type"} if incident.d.trace.partial else passed
    return incident.layer == "unknown" and layer not in ("unknown", *ruled_out)


def _mark_cause(incident: Incident, cause: str) -> Mark:
    chain, given = incident.d.chain, CAUSES[cause]
    if cause in incident.causes:
        return Mark(True, given.summary, "" if cause == incident.causes[0] else "The evidence fits that as well.")
    if symptom := next((symptom for symptom in chain.symptoms if symptom.code == cause), None):
        comment = f"True, but it only follows from “{CAUSES[symptom.folded_under or cause].summary}”."
    elif cause in incident.d.codes:
        comment = "True, and worth a ticket of its own."
    elif _cannot_tell(incident, given.layer):
        comment = _UNPROVEN
    elif cause == "times_not_captured" and incident.d.trace.chunk_times is None:
        comment = "True, but nothing here turns on the times."
    elif given.layer in ("client", "none", "unknown"):
        comment = "The evidence does not fit that."
    else:
        comment = f"Not here. About that fault: {given.explanation}"
    return Mark(False, given.summary, comment)


def _mark_action(incident: Incident, action: str) -> Mark:
    given, best = ACTIONS[action], ACTIONS[incident.actions[0]]
    if action in incident.actions:
        return Mark(True, given.summary, "")
    why = f"That fits when {given.fits}."
    if action == "client" and incident.d.verdict == "failed":
        why = "A client should notice this fault, but cannot cure it."
    return Mark(False, given.summary, f"{why} Better: “{best.summary}”.")


def tally(results: Sequence[tuple[str, Marks]]) -> dict[str, Tally]:
    """By the layer that was really at fault, in the chain's order."""
    dealt = Counter(layer for layer, _ in results)
    right = Counter((layer, part) for layer, marks in results for part, each in enumerate(marks) if each.right)
    return {layer: Tally(dealt[layer], *(right[layer, part] for part in range(3))) for layer in LAYERS if dealt[layer]}


def to_practise(tallies: dict[str, Tally]) -> list[str]:
    """The layers in which marks were lost, the weakest first."""
    shares = {layer: (row.layer + row.cause + row.action) / (3 * row.dealt) for layer, row in tallies.items()}
    return sorted((layer for layer in shares if shares[layer] < 1), key=shares.__getitem__)
