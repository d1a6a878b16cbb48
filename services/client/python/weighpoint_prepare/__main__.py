"""Answers requests on standard input, one JSON object a line, each with one such line.

A request's "call" names a method of Helper, and the rest are its arguments. A failure's answer is
{"error": MESSAGE}. Libraries are imported when a call needs them, since that takes long.
"""

import json
import os
import select
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any, BinaryIO

from . import Refusal, runs

if TYPE_CHECKING:
    from .tokenizer import ModelTokenizer

Answer = dict[str, Any]


class Helper:
    tokenizer: "ModelTokenizer"

    def __init__(self, output: BinaryIO) -> None:
        self.output = output

    def fetch(self, name: str, revision: str | None, weights: bool) -> Answer:
        from .hub import fetch

        return {"folder": str(fetch(name, revision, weights))}

    def load(self, folder: str, model: str | None = None) -> Answer:
        from .tokenizer import ModelTokenizer

        self.tokenizer = ModelTokenizer(folder, model)
        return {"ends": self.tokenizer.ending_ids(), "has_template": self.tokenizer.has_template}

    def encode(self, text: str) -> Answer:
        return {"tokens": self.tokenizer.encode_prompt(text)}

    def encode_chat(self, messages: object) -> Answer:
        from .examples import read_messages

        return {"tokens": self.tokenizer.encode_chat_prompt(read_messages(messages))}

    def decode(self, token: int) -> Answer:
        return {"text": self.tokenizer.decode_next(token)}

    def tokenize(self, control_tokens: bool, **source: Any) -> Answer:
        """Sends runs of tokens before its answer."""
        try:
            from .encoding import encode_file
            from .records import Source

            summary = encode_file(Source(**source), self.tokenizer, control_tokens, self.output)
        finally:
            self.output.write(runs.END)
        return summary._asdict()

    def answer(self, request: Answer) -> Answer:
        try:
            result: Answer = getattr(self, request.pop("call"))(**request)
        except (Refusal, OSError) as error:
            return {"error": str(error)}
        except ModuleNotFoundError as error:
            advice = "pip install huggingface_hub tokenizers jinja2"
            return {"error": f"{sys.executable} lacks {error.name}: {advice}"}
        return result


def end_with_the_program() -> None:
    """Also in the middle of a download."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=end_with_the_program, daemon=True).start()
    with os.fdopen(os.dup(1), "wb", buffering=1 << 18) as output:
        os.dup2(2, 1)  # what a library prints is no answer
        helper = Helper(output)
        for line in sys.stdin.buffer:
            answer = helper.answer(json.loads(line))
            output.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n")
            output.flush()


if __name__ == "__main__":
    main()
