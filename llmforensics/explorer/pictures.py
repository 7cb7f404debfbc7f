"""Plots as images inside HTML. The style sheet turns them dark under a dark theme."""

from base64 import b64encode
from collections.abc import Callable
from html import escape
from io import BytesIO
from typing import Any, cast

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def picture(plot: Callable[[Any], Axes], subject: object) -> str:
    png = BytesIO()
    with plt.ioff(), plt.style.context("default"):
        ax = plot(subject)
        figure = cast(Figure, ax.figure)
        plt.close(figure)  # or the notebook would show it a second time
        figure.savefig(png, format="png", dpi=150)
    source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
    return f'<img class="lf-plot" alt="{escape(ax.get_title("left"))}" src="{source}">'
