"""A data file as runs of tokens. One batch is read and rendered while another is tokenized."""

import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import BinaryIO, NamedTuple

from tokenizers import Encoding

from . import Refusal, plain_text, records, runs, spans
from .controls import Aliases
from .examples import Conversation, Layouts
from .form import Span
from .template import CLOSE, OPEN
from .tokenizer import PLAIN_TEMPLATE, ModelTokenizer

BATCH_CHARACTERS = 1 << 19
BATCH_PIECES = 2048


class Piece(NamedTuple):
    """An example, or a part of a long text."""

    text: str
    answers: list[Span] | None = None  # None if all of it is to be learned
    opens: bool = True  # with the tokens that begin a text
    ends: bool = True  # with the end-of-text token
    has_aliases: bool = False


class Summary(NamedTuple):
    notes: list[str]  # for the user
    template: str | None  # that stood in for the model's own


class Encoder:
    def __init__(self, tokenizer: ModelTokenizer, control_tokens: bool) -> None:
        self.tokenizer = tokenizer
        self.control_tokens = control_tokens
        self.ruler = spans.Ruler(tokenizer)
        self.stand_in: str | None = None
        self.remarks: dict[str, tuple[int, str]] = {}  # how often, and where first

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.tokenizer)

    def remark(self, what: str, place: str) -> None:
        count, first = self.remarks.get(what, (0, place))
        self.remarks[what] = count + 1, first

    def read(self, source: records.Source) -> Iterator[Piece]:
        if source.format == "text":
            yield from self.read_text(source)
            return
        layouts = Layouts(source.columns)
        rows = records.read_json(source)
        if source.format == "csv":
            rows = records.read_table(source, lambda names: layouts.find(names) is not None)
        for place, record in rows:
            try:
                piece = self.render(layouts.read(record), place)
                if piece:
                    piece.text.encode()
                    yield piece
            except UnicodeEncodeError as error:
                half = ascii(error.object[error.start])
                raise Refusal(f"{place}: {half} is half of a character") from error
            except Refusal as error:
                raise Refusal(f"{place}: {error}") from error

    def read_text(self, source: records.Source) -> Iterator[Piece]:
        if source.columns:
            raise Refusal("plain text has no data.columns; for a table, set data.format=csv")
        blocks = records.read_text(source, records.BLOCK_CHARACTERS)
        parts = plain_text.split(self.tokenizer, blocks)
        part, opens = next(parts, ""), True
        while part:
            following = next(parts, "")
            yield Piece(part, opens=opens, ends=not following)
            part, opens = following, False

    def render(self, example: str | Conversation, place: str) -> Piece | None:
        if isinstance(example, str):
            if example.strip():
                return Piece(example)
            self.remark("left out, with no text", place)
            return None
        answers = (example.messages[i] for i in example.answers())
        if not any(m["content"].strip() or m.get("tool_calls") for m in answers):
            self.remark("left out, with no answer", place)
            return None
        if example.is_pair and not example.messages[-2]["content"].strip():
            self.remark("with an empty prompt", place)
        said = example.all_text()
        for mark in (OPEN, CLOSE):
            if mark in said:
                raise Refusal(f"U+{ord(mark):X} is not a character")
        if self.control_tokens or not self.tokenizer.controls.search(said):
            return self.render_conversation(example, place)
        self.remark("with a special token's spelling, which stays text", place)
        messages, tools = self.aliases.hide([example.messages, example.tools])
        hidden = dataclasses.replace(example, messages=messages, tools=tools)
        return self.render_conversation(hidden, place)._replace(has_aliases=True)

    def render_conversation(self, example: Conversation, place: str) -> Piece:
        if not self.tokenizer.has_template:
            if example.is_pair and not example.tools:
                self.remark("as the prompt and then the completion: there is no template", place)
                prompt = "\n\n".join(message["content"] for message in example.messages[:-1])
                text = prompt + example.messages[-1]["content"]
                return Piece(text, [(len(prompt), len(text))])
            self.remark("as 'User: ...' and 'Assistant: ...': there is no template", place)
            self.stand_in = PLAIN_TEMPLATE
        template = self.tokenizer.template
        text, answers = template.with_answers(example.messages, example.tools, example.answers())
        if not any(start < end for start, end in answers):
            raise Refusal("the model's chat template leaves its answers out")
        return Piece(text, answers, opens=False, ends=False)

    def tokenize(self, batch: list[Piece]) -> list[Encoding]:
        backend = self.tokenizer.backend
        needs_offsets = not self.ruler.applies and any(piece.answers is not None for piece in batch)
        encode = backend.encode_batch if needs_offsets else backend.encode_batch_fast
        return list(encode([piece.text for piece in batch], add_special_tokens=False))

    def find_tokens(self, piece: Piece, encoding: Encoding) -> tuple[list[int], list[Span]]:
        """The piece's, and those of them that overlap each answer."""
        ids = encoding.ids
        if piece.answers is None:
            return ids, []
        if piece.has_aliases:
            ids, encoding = self.aliases.encode(piece.text)
        elif self.ruler.applies:
            if measured := self.ruler.measure(piece.text, ids, piece.answers):
                return ids, measured
            encoding = self.tokenizer.backend.encode(piece.text, add_special_tokens=False)
        return ids, spans.by_offsets(encoding, piece.answers)

    def pack(self, piece: Piece, encoding: Encoding) -> Iterator[bytes]:
        ids, answers = self.find_tokens(piece, encoding)
        opening, ending = self.tokenizer.opening, self.tokenizer.ending
        opening = opening if piece.opens and ids[: len(opening)] != opening else []
        ending = ending if piece.ends and ids[-1:] != ending else []
        if piece.answers is None:
            yield runs.pack(opening + ids + ending, runs.FIRST if piece.opens else 0)
            return
        ids = opening + ids
        done, first = 0, runs.FIRST
        for start, end in answers:
            low = max(len(opening) + start, done, 1)  # an example's first token is never learned
            high = max(len(opening) + end, low)
            yield runs.pack(ids[done:low], first | runs.NO_LOSS) + runs.pack(ids[low:high])
            done, first = high, 0
        yield runs.pack(ids[done:], runs.NO_LOSS) + runs.pack(ending)


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.text)
        if size >= BATCH_CHARACTERS or len(batch) == BATCH_PIECES:
            yield batch
            batch, size = [], 0
    yield batch


def encode_file(
    source: records.Source, tokenizer: ModelTokenizer, control_tokens: bool, output: BinaryIO
) -> Summary:
    encoder = Encoder(tokenizer, control_tokens)

    def send(batch: list[Piece], encodings: list[Encoding]) -> None:
        for piece, encoding in zip(batch, encodings, strict=True):
            output.writelines(encoder.pack(piece, encoding))

    # With two batches under way, the tokenizer's threads never wait for this one.
    with ThreadPoolExecutor(2) as threads:
        pending = []
        for batch in _batches(encoder.read(source)):
            pending.append((batch, threads.submit(encoder.tokenize, batch)))
            if len(pending) > 2:
                oldest, work = pending.pop(0)
                send(oldest, work.result())
        for batch, work in pending:
            send(batch, work.result())
    notes = [
        f"{count} example{'s' * (count > 1)} {what} (first at {place})"
        for what, (count, place) in encoder.remarks.items()
    ]
    return Summary(notes, encoder.stand_in)
