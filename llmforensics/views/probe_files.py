"""A probe's result as Markdown and as JUnit XML."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from llmforensics.conformance.result import SCOPE, Result
from llmforensics.privacy.labels import printable
from llmforensics.views.probe_wording import closing, heading, rows_to_show, totals

# Markup, and what renderers turn into links, mentions and formulas. An underscore inside a word is harmless.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def markdown(result: Result) -> str:
    lines = [f"# {_inert(heading(result))}", "", f"{totals(result)} {SCOPE}", ""]
    notes = [f"- **{name}:** {_inert(text)}" for name, text in closing(result)]
    lines += [*notes, ""] if notes else []
    lines += ["| Check | Outcome | What was seen | What to do | Calls |", "|---|---|---|---|---|"]
    for row in rows_to_show(result):
        cells = (row.name, row.outcome, row.saw, row.advice or "", ", ".join(map(str, row.calls)))
        lines.append(f"| {' | '.join(map(_inert, cells))} |")
    return "\n".join([*lines, "", "`llmforensics diagnose traces.jsonl --all --call N` explains a call.", ""])


def junit(result: Result) -> str:
    """A check fails here exactly if it fails the job. Any other that does not pass is skipped, with its reason."""
    record, blockers = result.record, result.blockers
    suite = Element("testsuite", name=printable(heading(result)), time=str(record.seconds), errors="0")
    for row in record.checks:
        case = SubElement(suite, "testcase", classname="llmforensics.probe", name=printable(row.name))
        if row.outcome != "pass":
            reason = record.stopped.summary if record.stopped and row not in rows_to_show(result) else row.advice
            message = printable(f"{row.outcome}: {row.saw} {reason or ''}".strip())
            SubElement(case, "failure" if row.name in blockers else "skipped", message=message)
    for total, path in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(total, str(len(suite.findall(path))))
    indent(suite)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suite, encoding="unicode")}\n'


def _inert(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
