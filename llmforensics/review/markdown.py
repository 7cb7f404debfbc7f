"""A document as Markdown, in which no text can become a tag, link, mention, formula or table cell."""

import re

from llmforensics.formats.common import REPORT_MARK
from llmforensics.review.blocks import Badge, Block, Document, Fields, Picture, Prose, Table, clip, lines, runs

# Renderers find links, mentions and formulas even in escaped text, but never in a code span.
_NEEDS_CODE = re.compile(r"[_@#$\\]|://|www|:[a-z]", re.IGNORECASE)
_WORD = re.compile(r"(?P<word>(?:[\w.:/@#$?=%+-]|\\[\w(])+)|[^\w ]")
_ESCAPES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"} | {c: f"&#{ord(c)};" for c in "`|\\{}"}
_ESCAPES |= {c: f"\\{c}" for c in "*[]~"}
_BLOCK_START = re.compile(r"^(\d*)([-+=:]|(?<=\d)[.)](?= |$))")


def as_markdown(document: Document) -> str:
    pictures: list[str] = []  # they go last, so that the source stays readable
    parts = [
        f"[//]: # ({REPORT_MARK})",
        f"# {_inline(document.title)}",
        _line(document.subtitle),
        f"> **{document.badge.words}** {_cell(document.lead)}",
        _block(document.facts, pictures),
    ]
    for section in document.sections:
        parts += [f"## {_inline(section.title)}", *(_block(block, pictures) for block in section.blocks)]
    parts += (f"[plot-{number}]: {url}" for number, url in enumerate(pictures, 1))
    return "\n\n".join(filter(None, parts)) + "\n"


def _block(block: Block, pictures: list[str]) -> str:
    if isinstance(block, Prose):
        return "  \n".join(map(_line, lines(block.text)))
    if isinstance(block, Fields):
        return "\n".join(f"- **{_cell(name)}:** {_cell(text)}" for name, text in block.rows)
    if isinstance(block, Table):
        rows = [[*map(_cell, row)] for row in (block.heading, *block.rows)]
        rows.insert(1, ["---"] * len(block.heading))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if isinstance(block, Picture):
        pictures.append(block.url)
        return f"![Plot {len(pictures)}][plot-{len(pictures)}]\n\n{_line(block.caption)}"
    fence = "`" * max([2, *map(len, re.findall("`+", block.text))]) + "`"
    return "\n".join([_line(block.caption), "", f"{fence}text", *lines(block.text), fence])


def _line(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", _inline(text.strip()))


def _cell(cell: str | Badge) -> str:
    return cell.words if isinstance(cell, Badge) else _inline(clip(cell))


def _inline(text: str) -> str:
    marked = "".join(f"`{piece}`" if kind == "code" else _WORD.sub(_escape, piece) for kind, piece in runs(text))
    return marked.replace("``", "")  # code spans that touch become one


def _escape(token: re.Match[str]) -> str:
    word = token[0].rstrip(".:?")
    if token["word"] and _NEEDS_CODE.search(word):
        return f"`{word}`{token[0][len(word) :]}"
    return _ESCAPES.get(token[0], token[0])
