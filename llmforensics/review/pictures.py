"""Plots as images inside the document."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO

from matplotlib import style
from matplotlib.figure import Figure

from llmforensics.review.blocks import Picture


def picture(plot: Callable[..., object], data: object, caption: str, *, height: float = 3.6) -> Picture:
    """Drawn without pyplot, so that nothing shows in a notebook, and in one style whatever the user has set."""
    png = BytesIO()
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a label from a capture may be in any script
        figure = Figure(figsize=(9, height), layout="constrained")
        plot(data, ax=figure.subplots())
        figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
    return Picture(caption, f"data:image/png;base64,{b64encode(png.getvalue()).decode()}")
