"""What a record means: a document, or a conversation."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import Refusal
from .records import Record, column_name
from .template import Message

Columns = dict[str, str]  # text, messages, or prompt and completion: the column that has each

# The first that a record has all of is taken.
KNOWN_COLUMNS: list[Columns] = [
    {"messages": "messages"},
    {"messages": "conversations"},
    {"prompt": "prompt", "completion": "completion"},
    {"prompt": "prompt", "completion": "response"},
    {"prompt": "question", "completion": "answer"},
    {"prompt": "instruction", "completion": "output"},
    {"prompt": "instruction", "completion": "response"},
    {"prompt": "input", "completion": "output"},
    {"text": "text"},
]
# Data sets with instructions keep what an instruction is about in one of these.
MATERIAL_COLUMNS = ("input", "context")
ROLES = {"system", "developer", "user", "assistant", "tool", "ipython", "function"}
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


@dataclass
class Conversation:
    messages: list[Message]
    tools: object = None
    first: int = 0  # answers before this message are part of the prompt
    is_pair: bool = False  # a prompt and a completion, both plain text

    def answers(self) -> list[int]:
        """The numbers of the messages that are to be learned."""
        return [
            i
            for i, message in enumerate(self.messages)
            if i >= self.first and message["role"] == "assistant" and message.get("weight") != 0
        ]

    def all_text(self) -> str:
        """Every string in it that the user has written, for searching."""
        if self.tools or any(len(each) > 2 for each in self.messages):  # not just role and content
            return json.dumps([self.messages, self.tools], ensure_ascii=False)
        return "\0".join([each["content"] for each in self.messages])


class Layouts:
    def __init__(self, given: Columns) -> None:
        given = {part: column_name(name) for part, name in given.items()}
        if given.keys() & {"prompt", "completion"}:
            given = {"prompt": "prompt", "completion": "completion"} | given
        if len(given) > 1 and given.keys() != {"prompt", "completion"}:
            raise Refusal("data.columns takes text, or messages, or prompt and completion")
        self.choices = [given] if given else KNOWN_COLUMNS

    def find(self, names: Iterable[str]) -> Columns | None:
        present = set(names)
        return next((each for each in self.choices if present.issuperset(each.values())), None)

    def read(self, record: Record) -> str | Conversation:
        """A document's text, or a conversation."""
        columns = self.find(name for name in record if record[name] is not None)
        columns = columns or self.find(record)  # a null is an empty cell
        if columns is None:
            wanted = "messages, or prompt and completion, or text"
            if self.choices is not KNOWN_COLUMNS:
                wanted = " and ".join(self.choices[0].values())
            found = ", ".join(repr(name[:40]) for name in record)
            raise Refusal(
                f"it needs {wanted}, but has {found or 'nothing'}. Name other columns with "
                "data.columns.text=NAME, or data.columns.prompt=NAME data.columns.completion=NAME"
            )
        if "text" in columns:
            return _text(record, columns["text"])
        tools = _unpack(record.get("tools") or None, "tools")
        if "messages" in columns:
            messages = read_messages(_unpack(record[columns["messages"]], "messages"))
            has_system = messages[0]["role"] == "system"
            return Conversation(([] if has_system else _system(record)) + messages, tools)
        prompt = _system(record) + _turns(record, columns["prompt"], "user")
        completion = _turns(record, columns["completion"], "assistant")
        is_pair = not any(isinstance(record[name], list) for name in columns.values())
        return Conversation(prompt + completion, tools, len(prompt), is_pair)


def _text(record: Record, name: str) -> str:
    value = record.get(name)
    if isinstance(value, list | dict):
        raise Refusal(f"'{name}' must be text")
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value)  # a number, or true or false


def _unpack(value: object, name: str) -> object:
    """A table's cell holds a list as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise Refusal(f"'{name}' must be a list, or a list in JSON: {error}") from error


def _system(record: Record) -> list[Message]:
    text = _text(record, "system")
    return [{"role": "system", "content": text}] if text.strip() else []


def _turns(record: Record, name: str, role: str) -> list[Message]:
    if isinstance(record[name], list):
        return read_messages(record[name])
    parts = [_text(record, name)]
    if name == "instruction":
        parts += filter(str.strip, (_text(record, each) for each in MATERIAL_COLUMNS))
    return [{"role": role, "content": "\n\n".join(parts)}]


def read_messages(value: object) -> list[Message]:
    if not isinstance(value, list) or not value:
        raise Refusal('the messages must be a list, such as [{"role": "user", "content": "Hi"}]')
    return [_read_message(number, each) for number, each in enumerate(value, 1)]


def _read_message(number: int, value: Any) -> Message:
    if not isinstance(value, dict):
        raise Refusal(f"message {number} must be an object with a role and a content")
    message = {name: field for name, field in value.items() if field is not None}
    if "role" not in message and "from" in message:
        message = {"role": message["from"], "content": message.get("value")}
    role = column_name(str(message.get("role", "")))
    message["role"] = SHAREGPT_ROLES.get(role, role)
    if message["role"] not in ROLES:
        raise Refusal(
            f"message {number} has the role {role[:40]!r}, not system, user, assistant or tool"
        )
    content = message.get("content", "" if "tool_calls" in message else None)
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise Refusal(f"message {number} needs a content that is text")
    message["content"] = content
    return message
