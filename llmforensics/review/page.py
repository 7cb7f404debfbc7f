"""A document as HTML: a page that loads nothing and runs nothing, or a fragment for a notebook."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from llmforensics.formats.common import REPORT_MARK
from llmforensics.review.blocks import Document, clip, lines, runs


def as_html(document: Document, *, whole_page: bool) -> str:
    return _template().render(document=document, mark=REPORT_MARK, whole_page=whole_page)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("llmforensics.review"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clip": clip, "lines": lines, "runs": runs, "kind": lambda block: type(block).__name__}
    return environment.get_template("report.html")
