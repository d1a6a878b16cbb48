"""Files as people save them give the clean file's tokens, or a message with the line."""

import csv
import gzip
import io
import json

import pytest

from tests.services.worker.data.support import save_tokenizer, tokenize
from weighpoint_prepare import Refusal
from weighpoint_prepare.tokenizer import ModelTokenizer

PAIRS = [("Grüße, wie; geht's?", 'Gut,\n"danke"'), ("你好", "007"), ("a\u2028b", "NA")]
OBJECTS = [{"prompt": prompt, "completion": completion} for prompt, completion in PAIRS]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in OBJECTS)


def table(delimiter=",", header=("prompt", "completion")):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *PAIRS])
    return text.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    tokenizer = ModelTokenizer(save_tokenizer(folder / "model", "qwen"))

    def read(name, content, **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tokenize(folder / name, tokenizer, **options)

    return read


SAME = {
    "windows.jsonl": ("\ufeff" + LINES.replace("\n", "\r\n\r\n"), {}),
    "joined.jsonl": (LINES.replace("\n{", "\n\ufeff{").rstrip(), {}),
    "array.json": ("\n" + json.dumps(OBJECTS, indent=2), {}),
    "packed.jsonl.gz": (gzip.compress(LINES.encode(), mtime=0), {}),
    "clean.csv": (table(), {}),
    "WINDOWS.CSV": ("\ufeff" + table(";").replace("\n", "\r\n") + ";\r\n", {}),
    "title.csv": ("sep=;\nMy data, 2024\n\n" + table(";", (" Prompt", "COMPLETION ")), {}),
    "spaced.csv": (table("|").replace("|", ", ").replace(PAIRS[0][0], f'"{PAIRS[0][0]}"'), {}),
    "tabs.tsv": (table("\t").replace("\n", "\r"), {}),
    "unicode.txt": (table("\t").encode("utf-16"), {"format": "csv", "encoding": "utf-16"}),
    "own.csv": (table(",", ("Frage", "B")), {"columns": {"prompt": "Frage", "completion": "B"}}),
}


@pytest.mark.parametrize("name", SAME)
def test_other_forms_give_the_same_tokens(read, name):
    content, options = SAME[name]
    clean = read("clean.jsonl", LINES)
    assert len(clean) == len(PAIRS)
    assert read(name, content, **options) == clean


def test_plain_text_loses_its_mark_and_its_carriage_returns(read):
    assert read("a.txt", "\ufeffone\r\n\r\ntwo\r\n") == read("b.txt", "one\n\ntwo\n")


WRONG = {
    "wide.csv": (table().encode("utf-16"), "line 1 is not utf-8 text.*data.encoding=utf-16"),
    "bare.txt": ("plain\n".encode("utf-16-le"), "line 1 is not utf-8 text: it has the byte 0x00"),
    "latin.txt": (b"one\n" * 20000 + b"caf\xe9\n", "line 20001 is not utf-8 text.*0xe9"),
    "cut.jsonl": (LINES + '\n{"prompt": "a', "line 5, column 12 is not JSON"),
    "twice.jsonl": ('{"text": "a", "text": "b"}', "line 1: 'text' stands twice"),
    "number.jsonl": (LINES + "7\n", "line 4 is not a JSON object"),
    "half.jsonl": ('{"text": "\\ud83d"}', "line 1: .*half of a character"),
    "keys.jsonl": (LINES + '{"q": 1, "a": 2}', "line 4: it needs .* but has 'q', 'a'"),
    "role.jsonl": ('{"messages": [{"role": "bot", "content": "a"}]}', "line 1: .* role 'bot'"),
    "image.jsonl": ('{"messages": [{"role": "user", "content": [{}]}]}', "line 1: .* is text"),
    "commas.csv": (table() + "a,b,c\n", "line 6 has 3 fields, but the header has 2"),
    "quote.csv": (table() + 'a,"b\nc,d\n', "line 6: a quoted field does not end"),
    "columns.csv": ("a;b\n1;2\n", "line 2: it needs .* but has 'a', 'b'"),
    "twice.csv": ("text,text\na,b\n", "line 1: two columns are named 'text'"),
    "cut.txt.gz": (gzip.compress(LINES.encode(), mtime=0)[:-9], "cannot be unpacked"),
    "saved.jsonl.txt": (LINES, "starts like records: pass data.format=json"),
    "sheet.txt": (table("\t"), "starts like records"),
    "sheet.xlsx": ("PK", "save it as text, JSON Lines or CSV"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_is_named_with_its_line(read, name):
    content, message = WRONG[name]
    with pytest.raises(Refusal, match=message):
        read(name, content)


def test_examples_with_nothing_to_learn_are_reported(read):
    notes = []
    assert len(read("gaps.csv", table() + "a,\nb, \n", notes=notes)) == len(PAIRS)
    assert notes == ["2 examples left out, with no answer (first at line 6)"]


def test_a_null_is_an_empty_cell(read):
    nulls = '{"prompt": "a", "completion": null}\n{"prompt": null, "completion": "b"}\n'
    notes = []
    assert read("nulls.jsonl", nulls, notes=notes) == read("empty.csv", "prompt,completion\na,\n,b")
    assert notes == [
        "1 example left out, with no answer (first at line 1)",
        "1 example with an empty prompt (first at line 2)",
    ]
