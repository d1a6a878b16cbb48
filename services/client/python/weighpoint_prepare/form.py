"""Most chat templates only copy the messages' contents into a text that the roles decide.

Where the answers lie in that text is then worked out once, and not with two more renderings for
each answer of each conversation.
"""

from itertools import accumulate

Span = tuple[int, int]  # of characters

BLANK = "\ufdd3"  # which Unicode keeps for a program's own use


class Form:
    def __init__(self, text: str, answers: list[Span]) -> None:
        """From a conversation in which every content is BLANK."""
        self.frames = text.split(BLANK)
        self.edges = [(edge, text.count(BLANK, 0, edge)) for span in answers for edge in span]

    def find_answers(self, contents: list[str], text: str) -> list[Span] | None:
        """None unless the text is this form with the contents filled in, as they are or trimmed."""
        if len(contents) + 1 != len(self.frames):
            return None
        if self._fill(contents) != text:
            contents = [each.strip() for each in contents]
            if self._fill(contents) != text:
                return None
        added = [0, *accumulate(len(each) - len(BLANK) for each in contents)]
        edges = [edge + added[blanks] for edge, blanks in self.edges]
        return list(zip(edges[::2], edges[1::2], strict=True))

    def _fill(self, contents: list[str]) -> str:
        parts = self.frames + contents
        parts[::2], parts[1::2] = self.frames, contents
        return "".join(parts)
