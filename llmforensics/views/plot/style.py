"""What the plots share. The colours are Okabe and Ito's, and each kind also has its own marker."""

from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from llmforensics.diagnosis import Diagnosis, diagnose
from llmforensics.trace import Trace

INK, GREY, FAULT, WAIT = "#222222", "#8a8a8a", "#D55E00", "#E69F00"


class Look(NamedTuple):
    label: str
    colour: str
    marker: str
    size: float


# In drawing order, so that the rare kinds lie on top.
KINDS = {
    "other": Look("other", "#b5b5b5", ".", 6),
    "keep_alive": Look("keep-alive", "#56B4E9", "|", 9),
    "reasoning": Look("reasoning", "#CC79A7", "^", 5),
    "text": Look("text", "#0072B2", "o", 4),
    "tool": Look("tool", WAIT, "s", 4.5),
    "finish": Look("finish", "#009E73", "D", 7),
    "broken": Look("broken", FAULT, "P", 9),
    "error": Look("error", FAULT, "X", 10),
}
PLAIN_KINDS = {"usage": "other", "done": "other"}


def ink(ax: Axes) -> str:
    """The colour of lines and words, which is light under a style such as dark_background."""
    return INK if sum(to_rgb(ax.get_facecolor())) > 1.5 else "#e8e8e8"


def as_diagnosis(call: Diagnosis | Trace) -> Diagnosis:
    return call if isinstance(call, Diagnosis) else diagnose(call)


def prepare(ax: Axes | None, title: str, height: float) -> Axes:
    ax = ax or plt.subplots(figsize=(9, height), layout="constrained")[1]
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9, borderaxespad=0)


def explain_absence(ax: Axes | None, title: str, message: str) -> Axes:
    ax = prepare(ax, title, 1.1)
    ax.set_axis_off()
    ax.text(0, 0.85, message, transform=ax.transAxes, va="top", fontsize=10, color=ink(ax), linespacing=1.5)
    return ax


def why_no_times(d: Diagnosis) -> str:
    if "no_response" in d.codes:
        return "No response arrived, so there is nothing to plot."
    if d.trace.chunk_times is not None:
        return "No body bytes arrived, so there is nothing to plot."
    return "This capture has no chunk times. To record them:\ncurl -N --trace call.trace --trace-time ..."
