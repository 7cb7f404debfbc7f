"""Incident forensics for LLM API calls: which layer failed, the proof, and what to do."""

from importlib import import_module
from typing import TYPE_CHECKING

from llmforensics.calls import Calls
from llmforensics.diagnosis import Diagnosis, diagnose
from llmforensics.formats.common import CaptureError
from llmforensics.loading import CaptureWarning, load
from llmforensics.trace import Trace

if TYPE_CHECKING:
    from llmforensics.views import plot

__all__ = ["Calls", "CaptureError", "CaptureWarning", "Diagnosis", "Trace", "diagnose", "load", "plot"]


def __getattr__(name: str) -> object:
    # matplotlib takes longer to import than a file takes to diagnose.
    if name == "plot":
        return import_module("llmforensics.views.plot")
    raise AttributeError(f"module 'llmforensics' has no attribute {name!r}")
