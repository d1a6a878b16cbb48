"""A model folder's tokenizer, with its special tokens and its chat template."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.decoders import DecodeStream

from . import Refusal
from .template import ChatTemplate, Message

# For a model without a template of its own.
PLAIN_TEMPLATE = (
    "{{ bos_token if bos_token != eos_token }}"
    "{% for message in messages %}"
    "{{ message.role | capitalize }}:"
    "{% if message.role == 'assistant' %}"
    "{% generation %} {{ message.content + eos_token }}{% endgeneration %}"
    "{% else %} {{ message.content }}{% endif %}"
    "{{ '\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


class ModelTokenizer:
    def __init__(self, folder: str, model: str | None = None) -> None:
        """An adapter's folder lacks the config.json of its `model`."""
        self.folder = Path(folder)
        path = self.folder / "tokenizer.json"
        if not path.exists():
            raise Refusal(
                f"'{folder}' has no tokenizer.json; transformers writes one with "
                "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"
            )
        try:
            self.backend = Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise Refusal(f"'{path}' is not a tokenizer: {error}") from error
        self.backend.no_truncation()
        self.backend.no_padding()
        self.settings = self._read("special_tokens_map.json") | self._read("tokenizer_config.json")
        self.config = self._read("config.json", model)
        self.takes_bytes = "ByteLevel" in repr(self.backend.pre_tokenizer)
        self._split_as_transformers()
        added = self.backend.get_added_tokens_decoder()
        self.specials = {token.content: token for token in added.values() if token.special}
        self.special_ids = {token.content: i for i, token in added.items() if token.special}
        longest_first = sorted(self.specials, key=len, reverse=True)
        self.controls = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self.template_source = self._read_template()
        self.has_template = self.template_source is not None
        self.stream = DecodeStream(skip_special_tokens=True)

    def _read(self, name: str, folder: str | None = None) -> dict[str, Any]:
        path = Path(folder or self.folder) / name
        try:
            content = json.loads(path.read_bytes()) if path.exists() else {}
            return {key: value for key, value in content.items() if value is not None}
        except (ValueError, AttributeError) as error:
            raise Refusal(f"'{path}' is not a JSON object: {error}") from error

    def _split_as_transformers(self) -> None:
        """It builds two of its classes from the vocabulary alone, and the result is used there."""
        name = self.settings.get("tokenizer_class", "").removesuffix("Fast")
        if self.config.get("model_type") not in ("gpt2", "llama"):
            return
        adds_space = self.settings.get("add_prefix_space", not self.takes_bytes)
        if name == "GPT2Tokenizer" and self.takes_bytes:
            self.backend.normalizer = None
            self.backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=adds_space)
        elif name == "LlamaTokenizer" and not self.takes_bytes:
            scheme = "always" if self.settings.get("legacy") else "first"
            self.backend.normalizer = None
            self.backend.pre_tokenizer = pre_tokenizers.Metaspace(
                prepend_scheme=scheme if adds_space else "never", split=False
            )

    def _read_template(self) -> str | None:
        path = self.folder / "chat_template.jinja"
        if path.exists():
            return path.read_text(encoding="utf-8-sig")
        given = self.settings.get("chat_template")
        if isinstance(given, list):
            given = {entry["name"]: entry["template"] for entry in given}.get("default")
        return given or None

    def _config_ids(self, config: dict[str, Any], name: str) -> list[int]:
        ids = config.get(f"{name}_id", [])
        return [i for i in (ids if isinstance(ids, list) else [ids]) if i >= 0]

    def special(self, name: str) -> str | None:
        """The spelling of "eos_token", say. GPT-2's folder gives only its id, in config.json."""
        given = self.settings.get(name)
        if given is not None:
            return str(given["content"] if isinstance(given, dict) else given)
        ids = self._config_ids(self.config, name)
        return self.backend.id_to_token(ids[0]) if ids else None

    @cached_property
    def template(self) -> ChatTemplate:
        names = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token")
        variables = {name: token for name in names if (token := self.special(name))}
        if not self.has_template and "eos_token" not in variables:
            raise Refusal(
                f"'{self.folder}' has neither a chat template nor a token that ends an answer; "
                "put a chat_template.jinja in it"
            )
        return ChatTemplate(self.template_source or PLAIN_TEMPLATE, variables, self.controls)

    @cached_property
    def opening(self) -> list[int]:
        """What the tokenizer puts before a text."""
        sample = self.backend.encode("a")
        return list(sample.ids[: [*sample.special_tokens_mask, 0].index(0)])

    @cached_property
    def ending(self) -> list[int]:
        """The end-of-text token, if there is one."""
        token = self.backend.token_to_id(self.special("eos_token") or "")
        return [] if token is None else [token]

    def ending_ids(self) -> list[int]:
        """All that end a generated text."""
        configs = (self.config, self._read("generation_config.json"))
        ids = {i for config in configs for i in self._config_ids(config, "eos_token")}
        if self.has_template and self.template.closing:
            ids.add(self.special_ids[self.template.closing])
        return sorted(ids.union(self.ending))

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def encode_prompt(self, text: str) -> list[int]:
        """An empty one is the token that stands between texts."""
        return self._begin_decoding(self.opening + self.encode(text) or self.ending)

    def encode_chat_prompt(self, messages: list[Message]) -> list[int]:
        return self._begin_decoding(self.encode(self.template.prompt(messages)))

    def _begin_decoding(self, prompt: list[int]) -> list[int]:
        self.stream = DecodeStream(ids=prompt, skip_special_tokens=True)
        return prompt

    def decode_next(self, token: int) -> str:
        """The text that a token adds; none while a character is incomplete."""
        return self.stream.step(self.backend, token) or ""
