"""Plots as images inside the document. pyplot is left out of it, so that nothing shows in a notebook."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO

from matplotlib import style
from matplotlib.figure import Figure

from llmforensics.review.blocks import Picture


@contextmanager
def drawing() -> Iterator[None]:
    """One style, whatever the user has set."""
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a label from a capture may be in any script
        yield


def picture(plot: Callable[..., object], data: object, caption: str, *, height: float = 3.6) -> Picture:
    with drawing():
        figure = Figure(figsize=(9, height), layout="constrained")
        plot(data, ax=figure.subplots())
        return embedded(figure, caption)


def embedded(figure: Figure, caption: str) -> Picture:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
    return Picture(caption, f"data:image/png;base64,{b64encode(png.getvalue()).decode()}")
