"""An address check as text and as HTML."""

from llmforensics.analysis.address import Address
from llmforensics.privacy.labels import printable
from llmforensics.views.html import box_html, inert_html, table_html, text_html
from llmforensics.views.terminal import wrap_beside


def address_text(address: Address, width: int = 100) -> str:
    lines = [wrap_beside(f"  {name:<10}", value, width) for name, value in _rows(address)]
    return "\n".join([*lines, "", wrap_beside("", _conclusion(address), width)])


def address_html(address: Address) -> str:
    rows = ([f"<b>{name}</b>", f"<code>{text_html(printable(value))}</code>"] for name, value in _rows(address))
    return inert_html(
        table_html(rows)
        + box_html("warned" if address.problem else "passed", text_html(printable(_conclusion(address))))
    )


def _rows(address: Address) -> list[tuple[str, str]]:
    return [
        ("typed", address.typed or "(not known)"),
        ("went out", address.sent),
        ("host", address.host),
        ("prefix", address.prefix or "(none)"),
        ("resource", address.resource or "(not one of the five protocols)"),
    ]


def _conclusion(address: Address) -> str:
    return " ".join(filter(None, (address.summary, address.advice)))
