"""Joins lines that a mail program or an editor broke at spaces."""

from itertools import pairwise

from llmforensics.formats.common import to_bytes
from llmforensics.wire.documents import is_json

_NARROWEST, _WIDEST = 40, 200


def without_word_wraps(text: str) -> str | None:
    """None unless the next word would not have fitted before each break, and joining mends all of the JSON."""
    lines = [line.rstrip() for line in text.split("\n")]
    width = max([_NARROWEST, *(len(line) for line in lines if " " in line)])
    if width > _WIDEST:
        return None
    groups, broken_at = [lines[:1]], []
    for before, line in pairwise(lines):
        opens = line.startswith(("data:", "event:")) or (line.startswith('{"') and before.endswith("}"))
        if before and line[:1].strip() and not opens and len(before) + 1 + len(line.split()[0]) > width:
            groups[-1].append(line)
            broken_at.append(len(before))
        else:
            groups.append([line])
    joined = [" ".join(group) for group in groups]
    documents = (to_bytes(line.removeprefix("data:")) for line in joined if "{" in line)
    # Breaks that all fall in the last column are a terminal's, which takes no space away.
    ragged = len(broken_at) > 1 and min(broken_at) < max(map(len, lines)) - 1
    return "\n".join(joined) if ragged and all(map(is_json, documents)) else None
