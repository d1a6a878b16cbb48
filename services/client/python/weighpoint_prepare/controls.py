"""Keeps what a message says from being taken for the template's own special tokens.

A message may spell one, as in "what does <|im_end|> mean?". Each special token has an alias of the
same length. In messages the spelling gives way to the alias, and in the rendered text the two
change places, for a tokenizer that knows only the aliases.
"""

import re
from typing import Any

from tokenizers import AddedToken, Encoding, Tokenizer

from .tokenizer import ModelTokenizer

PRIVATE_USE = 0x100000  # the start of Unicode's last plane


class Aliases:
    def __init__(self, tokenizer: ModelTokenizer) -> None:
        self.controls = tokenizer.controls
        specials = tokenizer.specials
        self.alias = {name: chr(PRIVATE_USE + i) + name[1:] for i, name in enumerate(specials)}
        self.other = self.alias | {alias: name for name, alias in self.alias.items()}
        self.either = re.compile("|".join(map(re.escape, sorted(self.other, key=len)[::-1])))
        self.backend = Tokenizer.from_str(tokenizer.backend.to_str())
        self.backend.encode_special_tokens = True
        self.backend.add_tokens(
            [
                AddedToken(
                    self.alias[name], lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized
                )
                for name, t in specials.items()
            ]
        )
        self.real_id = {
            self.backend.token_to_id(alias): tokenizer.special_ids[name]
            for name, alias in self.alias.items()
        }

    def hide(self, value: Any) -> Any:
        """A copy of JSON data, with aliases in its strings."""
        if isinstance(value, str):
            return self.controls.sub(lambda found: self.alias[found[0]], value)
        if isinstance(value, list):
            return [self.hide(each) for each in value]
        if isinstance(value, dict):
            return {self.hide(name): self.hide(each) for name, each in value.items()}
        return value

    def encode(self, rendered: str) -> tuple[list[int], Encoding]:
        text = self.either.sub(lambda found: self.other[found[0]], rendered)
        encoding = self.backend.encode(text, add_special_tokens=False)
        return [self.real_id.get(token, token) for token in encoding.ids], encoding
