"""From spans of a text's characters to those of the tokens that overlap them."""

import unicodedata
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from tokenizers import Encoding, normalizers

from .form import Span
from .tokenizer import ModelTokenizer


def by_offsets(encoding: Encoding, spans: list[Span]) -> list[Span]:
    place: Any = encoding.token_to_chars
    tokens = range(len(encoding))
    return [
        (
            bisect_right(tokens, start, key=lambda token: place(token)[1]),
            bisect_left(tokens, end, key=lambda token: place(token)[0]),
        )
        for start, end in spans
    ]


class Ruler(dict[int, int]):
    """The bytes that each token stands for, where a tokenizer spells a byte with one character.

    Adding them up is much cheaper than having the tokenizer keep its tokens' offsets.
    """

    def __init__(self, tokenizer: ModelTokenizer) -> None:
        self.backend = tokenizer.backend
        added = self.backend.get_added_tokens_decoder()
        super().__init__({i: len(token.content.encode()) for i, token in added.items()})
        self.normalizer = self.backend.normalizer
        # Some tokenizers put a space before a text, or drop those around a special token.
        samples = ["a", f"a {' '.join(tokenizer.specials)} \n\u00e9"]
        self.applies = (
            tokenizer.takes_bytes
            and isinstance(self.normalizer, normalizers.NFC | None)
            and all(self.measure(each, tokenizer.encode(each), []) is not None for each in samples)
        )

    def __missing__(self, token: int) -> int:
        self[token] = len(self.backend.id_to_token(token) or "")
        return self[token]

    def measure(self, text: str, ids: list[int], spans: list[Span]) -> list[Span] | None:
        """None if the tokens are not of exactly this text's bytes."""
        if self.normalizer and not unicodedata.is_normalized("NFC", text):
            return None
        starts = list(accumulate(map(self.__getitem__, ids), initial=0))
        if starts[-1] != len(text.encode()):
            return None
        if not text.isascii():
            spans = [(len(text[:start].encode()), len(text[:end].encode())) for start, end in spans]
        return [(bisect_right(starts, start) - 1, bisect_left(starts, end)) for start, end in spans]
