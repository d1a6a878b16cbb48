"""The data files of several examples."""

import json
from typing import Any


def read_records(path: str) -> list[dict[str, Any]]:
    """One JSON object a line, as `to_json` of Hugging Face's `datasets` writes them."""
    with open(path, encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]
