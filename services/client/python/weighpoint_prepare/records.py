"""A file's text or its records, a little at a time."""

import csv
import gzip
import itertools
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import Refusal

Record = dict[str, Any]
Placed = tuple[str, Record]  # "line 7", and what stands there

FORMATS = {".jsonl": "json", ".ndjson": "json", ".json": "json", ".csv": "csv", ".tsv": "csv"}
BINARY_SUFFIXES = {".parquet", ".arrow", ".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".zst"}
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # bytes that do not decode become surrogates
RECORDS = re.compile(r"""[\s[]*\{\s*"|\s*"?(prompt|question|instruction|input)"?[,;\t]\S""", re.I)
BYTE_ORDER_MARK = "\ufeff"
BLOCK_CHARACTERS = 1 << 15
HEADER_LINES = 30  # a table's header is among its first lines


@dataclass
class Source:
    path: str
    format: str  # auto, text, json or csv
    encoding: str
    columns: dict[str, str]  # the user's names for text, messages, prompt and completion

    def __post_init__(self) -> None:
        suffix = Path(self.path.lower().removesuffix(".gz")).suffix
        if self.format == "auto" and suffix in BINARY_SUFFIXES:
            raise Refusal(f"a {suffix} file cannot be read: save it as text, JSON Lines or CSV")
        if self.format == "auto":
            self.format = FORMATS.get(suffix, "text")
            if self.format == "text" and _starts_like_records(self):
                raise Refusal(
                    "it is named like plain text, but starts like records: pass data.format=json "
                    "or data.format=csv, or data.format=text to learn it as it stands"
                )


def column_name(name: str) -> str:
    return name.strip().casefold()


def _is_text(part: str) -> bool:
    """Many times quicker than a search for NOT_TEXT."""
    try:
        return b"\0" not in part.encode()
    except UnicodeEncodeError:
        return False


def read_text(source: Source, limit: int = -1) -> Iterator[str]:
    """Lines, or with a limit blocks of that many characters. Every line ends in LF."""
    opener: Callable[..., Any] = gzip.open if source.path.lower().endswith(".gz") else open
    line = 1
    try:
        with opener(source.path, "rt", encoding=source.encoding, errors="surrogateescape") as file:
            for part in file if limit < 0 else iter(lambda: file.read(limit), ""):
                if not _is_text(part) and (bad := NOT_TEXT.search(part)):
                    line += part.count("\n", 0, bad.start())
                    raise UnicodeError(f"it has the byte {ord(bad[0]) & 0xFF:#04x}")
                # Files that were joined have one in the middle too.
                yield part.removeprefix(BYTE_ORDER_MARK)
                line += part.count("\n")
    except UnicodeError as error:
        raise Refusal(
            f"line {line} is not {source.encoding} text: {error}. Save the file as UTF-8, or name "
            "its encoding: data.encoding=utf-16 for a spreadsheet's Unicode text, or cp1252, say"
        ) from error
    except LookupError as error:
        raise Refusal(f"data.encoding: {error}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Refusal(f"it cannot be unpacked at line {line}: {error}") from error


def _starts_like_records(source: Source) -> bool:
    return RECORDS.match(next(read_text(source, 200), "")) is not None


def _unique(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"'{max(names, key=names.count)}' stands twice in one object")
    return record


_decoder = json.JSONDecoder(object_pairs_hook=_unique)


def parse_json(text: str, line: int) -> Any:
    try:
        return _decoder.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise Refusal(
            f"{place} is not JSON: {error.msg}. The file must have one object a line, or one array"
        ) from error
    except (ValueError, RecursionError) as error:
        raise Refusal(f"line {line}: {error}") from error


def _as_record(place: str, value: object) -> Placed:
    if not isinstance(value, dict):
        raise Refusal(f'{place} is not a JSON object, such as {{"text": "..."}}')
    return place, {column_name(name): field for name, field in value.items()}


def read_json(source: Source) -> Iterator[Placed]:
    """JSON Lines, or one array, which is read whole."""
    lines = read_text(source)
    is_first = True
    for number, line in enumerate(lines, 1):
        if is_first and line.lstrip().startswith("["):
            for index, value in enumerate(parse_json(line + "".join(lines), number), 1):
                yield _as_record(f"item {index}", value)
        elif line.strip():
            is_first = False
            yield _as_record(f"line {number}", parse_json(line.rstrip(), number))


def _split(line: str, mark: str) -> list[str]:
    return next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])


def _find_header(
    lines: list[str], is_header: Callable[[Iterable[str]], bool]
) -> tuple[int, str, list[str]]:
    """Its position, its delimiter and its names. Titles and blank lines may precede it."""
    first = None
    for position, line in enumerate(lines):
        splits = [(mark, _split(line, mark)) for mark in ",;\t|"]
        for mark, cells in sorted(splits, key=lambda split: -len(split[1])):
            found = position, mark, [column_name(cell) for cell in cells]
            if is_header(found[2]):
                return found
            first = first or (found if any(found[2]) else None)
    return first or (0, ",", [])


def read_table(source: Source, is_header: Callable[[Iterable[str]], bool]) -> Iterator[Placed]:
    csv.field_size_limit(sys.maxsize)
    lines = read_text(source)
    head = list(itertools.islice(lines, HEADER_LINES))
    position, mark, names = _find_header(head, is_header)
    for name in filter(None, names):
        if names.count(name) > 1:
            raise Refusal(f"line {position + 1}: two columns are named '{name}'")
    # Otherwise a field's first space is part of its text.
    is_spaced = bool(head) and 0 < head[position].count(mark) == head[position].count(mark + " ")
    body = itertools.chain(head[position + 1 :], lines)
    rows = csv.reader(body, delimiter=mark, skipinitialspace=is_spaced, strict=True)
    while True:
        place = f"line {position + 2 + rows.line_num}"
        try:
            row = next(rows, None)
        except csv.Error as error:
            raise Refusal(
                f"{place}: a quoted field does not end as it should ({error}); a quote within "
                'one is written ""'
            ) from error
        if row is None:
            return
        if not "".join(row).strip() or [column_name(cell) for cell in row] == names:
            continue
        if len(row) < len(names) or "".join(row[len(names) :]).strip():
            raise Refusal(
                f"{place} has {len(row)} fields, but the header has {len(names)}; a field with "
                f"{mark!r} or a line break in it needs quotes"
            )
        yield place, dict(zip(names, row, strict=False))
