"""Plots of a diagnosis or a comparison. Each takes `ax=`, returns the Axes, and changes no global style."""

from llmforensics.views.plot.arrival import arrival
from llmforensics.views.plot.boundaries import boundaries
from llmforensics.views.plot.gaps import gaps
from llmforensics.views.plot.hops import hops

__all__ = ["arrival", "boundaries", "gaps", "hops"]
