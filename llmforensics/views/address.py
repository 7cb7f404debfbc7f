"""An address check as text and as HTML."""

from llmforensics.analysis.address import Address
from llmforensics.privacy.labels import printable
from llmforensics.views.html import _box, _inert, _table, _text
from llmforensics.views.terminal import _wrap


def address_text(address: Address, width: int = 100) -> str:
    lines = [_wrap(f"  {name:<10}", value, width) for name, value in _rows(address)]
    return "\n".join([*lines, "", _wrap("", _conclusion(address), width)])


def address_html(address: Address) -> str:
    rows = ([f"<b>{name}</b>", f"<code>{_text(printable(value))}</code>"] for name, value in _rows(address))
    return _inert(
        _table(rows) + _box("warned" if address.problem else "passed", _text(printable(_conclusion(address))))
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
