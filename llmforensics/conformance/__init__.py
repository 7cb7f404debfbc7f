"""What an OpenAI-compatible endpoint can be relied on for. Each outcome comes with the calls that prove it."""

from llmforensics.conformance.comparing import Matrix
from llmforensics.conformance.files import load_result
from llmforensics.conformance.oncall import quick
from llmforensics.conformance.reference.server import serve_conforming

__all__ = ["Matrix", "load_result", "quick", "serve_conforming"]
