"""Plots of a diagnosis. Each takes `ax=`, returns the Axes, and changes no global style."""

from llmforensics.views.plot.arrival import arrival
from llmforensics.views.plot.boundaries import boundaries
from llmforensics.views.plot.gaps import gaps

__all__ = ["arrival", "boundaries", "gaps"]
