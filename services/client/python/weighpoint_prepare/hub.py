"""Models by name, through the Hugging Face cache that other tools use too."""

import json
import sys
from pathlib import Path

from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from . import Refusal

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    INDEX,
]


def fetch(name: str, revision: str | None, weights: bool) -> Path:
    """The snapshot's folder, which is named after its commit."""
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return _download(name, revision, weights)
    except errors.GatedRepoError as error:
        raise Refusal(
            f"'{name}' is gated: accept its terms on its page at the Hugging Face Hub, then put "
            "a token of that account in $HF_TOKEN"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise Refusal(
            f"'{name}' is neither a folder nor a model on the Hugging Face Hub; a private one "
            "needs a token in $HF_TOKEN"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise Refusal(f"'{name}' has no revision '{revision or 'main'}'") from error
    except errors.HFValidationError as error:
        raise Refusal(f"'{name}' is neither a folder nor a model's name: {error}") from error
    except Refusal:
        raise
    except Exception as error:  # the HTTP library's, and the transfer library's
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Refusal(
            f"'{name}' is not a folder or in the cache, and cannot be fetched from the Hugging "
            f"Face Hub: {cause}"
        ) from error


def _download(name: str, revision: str | None, with_weights: bool) -> Path:
    folder = Path(snapshot_download(name, revision=revision, allow_patterns=SMALL_FILES))
    _require(name, folder, ["config.json", "tokenizer.json"])
    if not with_weights:
        return folder
    weights = [WEIGHTS]
    if (folder / INDEX).exists():
        weights = sorted(set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()))
    if not all((folder / file).exists() for file in weights):
        print(f"fetching {name} (once)", file=sys.stderr)
        snapshot_download(name, revision=folder.name, allow_patterns=weights)
    _require(name, folder, weights)
    return folder


def _require(name: str, folder: Path, files: list[str]) -> None:
    for file in files:
        if not (folder / file).exists():
            raise Refusal(
                f"'{name}' has no {file}; if transformers loads it, save it and its tokenizer "
                "with save_pretrained, and name that folder"
            )
