"""Collects the scenarios that the fault modules declare."""

from collections.abc import Callable

from llmforensics.checks.catalogue import CODES
from llmforensics.scenarios.build import PROTOCOLS, Scenario
from llmforensics.scenarios.draft import Draft, Stage

CHAT, RESPONSES, ANTHROPIC, GEMINI, OLLAMA = PROTOCOLS
SSE = (CHAT, RESPONSES, ANTHROPIC, GEMINI)
SCENARIOS: dict[str, Scenario] = {}

_Change = Callable[[Draft], None]
_VERDICTS = {"fail": "failed", "warn": "warning", "unknown": "unknown"}


def fault(
    stage: Stage,
    *protocols: str,
    stream: bool | None = None,
    codes: str | None = None,
    verdict: str | None = None,
    budgets: dict[str, float] | None = None,
) -> Callable[[_Change], _Change]:
    """Declare a scenario. Its docstring is its story; if its name is a finding code, that is its cause."""

    def declare(change: _Change) -> _Change:
        name = change.__name__
        expected = tuple(codes.split()) if codes else (name,) if name in CODES else ()
        SCENARIOS[name] = Scenario(
            name=name,
            story=change.__doc__ or "",
            stage=stage,
            change=change,
            verdict=verdict or (_VERDICTS[CODES[expected[0]].severity] if expected else "ok"),
            codes=expected,
            protocols=protocols or PROTOCOLS,
            stream=stream,
            budgets=budgets or {},
        )
        return change

    return declare
