"""Chat templates, rendered as transformers renders them, and where their answers lie."""

import json
import re
from bisect import bisect_left
from datetime import date
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from . import Refusal
from .form import BLANK, Form, Span

Message = dict[str, Any]

# Unicode keeps these for a program's own use.
OPEN, CLOSE, PROBE = "\ufdd0", "\ufdd1", "\ufdd2"
PROBE_ANSWER = {"role": "assistant", "content": PROBE}
MARKS = re.compile(f"[{OPEN}{CLOSE}]")

# For templates that tell the date: training data must have the same tokens whenever it is prepared.
DAY = date(2025, 1, 1)


class Generation(Extension):
    """{% generation %}, which says what the model writes."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        marks = [nodes.Output([nodes.TemplateData(mark)]) for mark in (OPEN, CLOSE)]
        return [marks[0], nodes.Scope(body), marks[1]]


class Sandbox(ImmutableSandboxedEnvironment):
    """Remembers its verdicts, which go by an object's type and took half of a rendering."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.verdicts: dict[tuple[type, str], bool] = {}

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        key = type(obj), attr
        if key not in self.verdicts:
            self.verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self.verdicts[key]


def _without_marks(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _shared_start(a: str, b: str) -> int:
    return bisect_left(range(len(a)), True, key=lambda last: not b.startswith(a[: last + 1]))


class ChatTemplate:
    def __init__(self, source: str, variables: dict[str, str], controls: re.Pattern[str]) -> None:
        """`controls` matches the tokenizer's special tokens."""
        sandbox = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(variables, documents=None, raise_exception=_raise)
        try:
            self.template = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise Refusal(f"the chat template's line {error.lineno}: {error.message}") from error
        self.template.globals = dict(self.template.globals)  # a chain of maps is slow to copy
        self.source = source
        self._form = lru_cache(maxsize=1024)(self._find_form)
        self.lead, self.closing = self._find_frame(controls)

    def prompt(self, messages: list[Message]) -> str:
        """The text that the next answer continues."""
        return self._render(messages, None, True, date.today())

    def with_answers(
        self, messages: list[Message], tools: object, answers: list[int]
    ) -> tuple[str, list[Span]]:
        """The conversation's text, and where the messages of these numbers are in it."""
        if tools and "tools" not in self.source:
            raise Refusal("it has tools, which the model's chat template does not show")
        if "tool_calls" not in self.source and any(each.get("tool_calls") for each in messages):
            raise Refusal("it has tool calls, which the model's chat template does not show")
        marked = self._render_marked(messages, tools, False)
        text = _without_marks(marked)
        if text != marked and len(answers) == sum(each["role"] == "assistant" for each in messages):
            marks = [mark.start() - i for i, mark in enumerate(MARKS.finditer(marked))]
            return text, list(zip(marks[::2], marks[1::2], strict=False))
        roles = tuple([each["role"] for each in messages])
        form = None if tools else self._form(roles, tuple(answers))
        spans = form and form.find_answers([each["content"] for each in messages], text)
        return text, spans or [self._find_answer(messages, tools, i, text) for i in answers]

    def _render(self, messages: list[Message], tools: object, asks: bool, day: date = DAY) -> str:
        return _without_marks(self._render_marked(messages, tools, asks, day))

    def _render_marked(
        self, messages: list[Message], tools: object, asks: bool, day: date = DAY
    ) -> str:
        try:
            return self.template.render(
                messages=messages,
                tools=tools,
                add_generation_prompt=asks,
                strftime_now=day.strftime,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise Refusal(f"the model's chat template refuses it: {error}") from error

    def _find_frame(self, controls: re.Pattern[str]) -> tuple[str, str]:
        """What the model writes before an answer, such as a space, and the special token after."""
        question = [{"role": "user", "content": "?"}]
        try:
            asking = self._render(question, None, True)
            before, _, after = self._render([*question, PROBE_ANSWER], None, False).partition(PROBE)
        except Refusal:
            return "", ""  # the data's own messages may suit it better
        closing = controls.search(after)
        return before[_shared_start(asking, before) :], closing[0] if closing else ""

    def _find_form(self, roles: tuple[str, ...], answers: tuple[int, ...]) -> Form | None:
        messages = [{"role": role, "content": BLANK} for role in roles]
        try:
            text = self._render(messages, None, False)
            return Form(text, [self._find_answer(messages, None, i, text) for i in answers])
        except Refusal:
            return None

    def _find_answer(self, messages: list[Message], tools: object, i: int, text: str) -> Span:
        """What message i adds to the prompt that asks for it, up to the closing token."""
        through = text if i + 1 == len(messages) else self._render(messages[: i + 1], tools, False)
        asking = self._render(messages[:i], tools, True) if i else PROBE
        if through.startswith(asking) and text.startswith(through):
            closing = through.rfind(self.closing, len(asking))
            return len(asking), len(through) if closing < 0 else closing + len(self.closing)

        # The template writes a turn otherwise once more follow, as Mistral's does with the system
        # message. The answer is then what changes when another takes its place.
        other = self._render([*messages[:i], PROBE_ANSWER, *messages[i + 1 :]], tools, False)
        start = _shared_start(other, text)
        end = len(text) - _shared_start(other[start:][::-1], text[start:][::-1])
        closing = text.find(self.closing, end)
        if closing >= 0 and not text[end:closing].strip():
            end = closing + len(self.closing)
        return len(text[:start].removesuffix(self.lead)), end
