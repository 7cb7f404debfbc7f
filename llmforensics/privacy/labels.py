"""Strings from a capture that may be shown: names and codes, never prose."""

import re

HIDDEN = "(hidden)"
_LABEL = re.compile(r"[\w.:/@+$\[\]<>=-]{1,120}", re.ASCII)


def label(value: object) -> str | None:
    """A model name, id, code or key as it is. Anything that reads like free text is hidden."""
    if not isinstance(value, str | int) or value == "":
        return None
    return str(value) if _LABEL.fullmatch(str(value)) else HIDDEN


def key_list(document: object) -> str:
    """Describe a JSON value by its top-level keys."""
    if not isinstance(document, dict):
        return "a JSON array" if isinstance(document, list) else "a bare JSON value"
    keys = [label(key) or '""' for key in list(document)[:12]]
    return f"an object with the keys {', '.join(keys)}" if keys else "an empty object"


def printable(text: str) -> str:
    """Text with control and direction characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\u200c\u200d" else ascii(char)[1:-1] for char in text)
