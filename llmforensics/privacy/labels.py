"""Strings from a capture that may be shown: names and codes, never prose."""

import re

HIDDEN = "(hidden)"
_KEY = re.compile(r"[a-z_]\w{0,39}|[A-Z][a-z]\w{0,38}", re.ASCII)
_LABEL = re.compile(r"[\w.:/@+$\[\]<>=-]{1,120}", re.ASCII)


def label(value: object) -> str | None:
    """A model name, id, code or key as it is. Anything that reads like free text is hidden."""
    if not isinstance(value, str | int) or value == "":
        return None
    return str(value) if _LABEL.fullmatch(str(value)) else HIDDEN


def top_keys(document: object) -> tuple[str, ...]:
    keys = list(document)[:12] if isinstance(document, dict) else ()
    return tuple(key if _KEY.fullmatch(key) else HIDDEN for key in keys)


def printable(text: str) -> str:
    """Text with control and direction characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\u200c\u200d" else ascii(char)[1:-1] for char in text)
