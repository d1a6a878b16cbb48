"""A long text in parts whose tokens are those of the whole, for many threads and little memory."""

import itertools
import re
from collections.abc import Iterable, Iterator

from .tokenizer import ModelTokenizer

WINDOW = 48  # characters on each side of a cut that are tokenized to try it
TRIES = 16  # of each kind of place
LONGEST_PART = 1 << 22  # characters; past this, a text with no clean cut is cut anyway
PLACES = (re.compile(r"(?<=\w)\s(?=\S)"), re.compile(r"(?<=\w)\W|(?<=\S)\s"), re.compile(r"\w"))


def _find_cut(tokenizer: ModelTokenizer, text: str) -> tuple[int, int] | None:
    """Where one part ends and the next begins, near the end of the text."""
    start = max(WINDOW, len(text) - 64 * WINDOW)
    for pattern in PLACES:
        for place in itertools.islice(pattern.finditer(text, start, len(text) - WINDOW), TRIES):
            cut = place.start()
            left, right = text[cut - WINDOW : cut], text[cut : cut + WINDOW]
            whole, head = tokenizer.encode(left + right), tokenizer.encode(left)
            # Some tokenizers put a space before every text, which then stands for this one.
            for skip in range(1 + right.startswith(" ")):
                if head + tokenizer.encode(right[skip:]) == whole:
                    return cut, cut + skip
    return None


def split(tokenizer: ModelTokenizer, blocks: Iterable[str]) -> Iterator[str]:
    pending = ""
    for block in blocks:
        cut = _find_cut(tokenizer, pending)
        if cut or len(pending) > LONGEST_PART:
            end, start = cut or (len(pending), len(pending))
            yield pending[:end]
            pending = pending[start:]
        pending += block
    if pending:
        yield pending
