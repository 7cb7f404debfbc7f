"""Reads a report as its readers do: the page through an HTML parser, the Markdown through a renderer first."""

import mistune
from bs4 import BeautifulSoup

_render = mistune.create_markdown(escape=False, plugins=["table", "url", "strikethrough", "math", "footnotes"])


def parsed(html):
    return BeautifulSoup(html, "html.parser")


def rendered(markdown):
    return parsed(_render(markdown))


def section(report, title):
    heading = parsed(report.html).find("h2", string=title)
    return heading and heading.parent


def words(element):
    """The text, with blocks and cells set apart and inline elements joined."""
    for block in element.select("p, li, td, th, h1, h2, br, pre, figcaption"):
        block.insert_after(" ")
    return " ".join(element.get_text().split())


def said(report, title):
    return words(section(report, title))


def rows(report, title):
    return [[cell.get_text() for cell in row.select("th, td")] for row in section(report, title).select("tr")]
