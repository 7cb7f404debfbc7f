"""Joins a cut answer to its continuation, which often begins by repeating the last words."""

from llmforensics.wire.documents import is_json

_SURE = 12  # an overlap this long is no accident
_WORD = 3  # a shorter one counts if it begins where a word does


def join(first: str, second: str) -> tuple[str, int]:
    """The joined text, and how many characters of overlap were dropped."""
    resumed = second.lstrip(" \n.…")
    rest, size = max(((text, _overlap(first, text)) for text in (second, resumed)), key=lambda pair: pair[1])
    start = len(first) - size
    at_word = start == 0 or not (first[start - 1].isalnum() and first[start : start + 1].isascii())
    worded = size >= _WORD and any(map(str.isalpha, rest[:size])) and (at_word or rest[0].isspace())
    joined = first + rest[size:]
    # JSON repeats itself by nature, so there the syntax decides.
    if (size >= _SURE or worded) and (is_json(joined) or not is_json(first + second)):
        return joined, size
    return first + second, 0


def _overlap(first: str, second: str) -> int:
    """The longest end of `first` that `second` begins with, by Knuth, Morris and Pratt's prefix function."""
    size = min(len(first), len(second))
    chars = [*second[:size], None, *first[len(first) - size :]]
    borders = [0]
    for char in chars[1:]:
        border = borders[-1]
        while border and char != chars[border]:
            border = borders[border - 1]
        borders.append(border + (char == chars[border]))
    return borders[-1]
