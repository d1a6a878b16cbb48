"""Makes a little data in each example's format: `./run python examples/tasks/samples.py`."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

COLOURS = ["red", "green", "blue", "yellow", "white", "black"]
THINGS = ["door", "boat", "old bicycle", "kitchen table", "hat", "small paper lantern"]
SIZES = {"train": 48, "validation": 10}
Record = dict[str, Any]


def sentence(dice: random.Random) -> str:
    return f"The {dice.choice(THINGS)} is {dice.choice(COLOURS)}."


def translation(dice: random.Random) -> Record:
    things = dice.sample(THINGS, dice.randint(2, 4))
    return {"source": "reverse: " + ", ".join(things), "target": ", ".join(reversed(things))}


def paraphrase(dice: random.Random) -> Record:
    first, is_same = sentence(dice), dice.random() < 0.5
    second = first.replace(" is ", " looks ") if is_same else sentence(dice)
    return {"sentence1": first, "sentence2": second, "label": int(is_same)}


def similarity(dice: random.Random) -> Record:
    first, second = sentence(dice), sentence(dice)
    common = set(first.split()) & set(second.split())
    return {"sentence1": first, "sentence2": second, "label": min(len(common), 5)}


def question(dice: random.Random) -> Record:
    count = dice.randint(2, 6)
    facts = list(zip(dice.sample(THINGS, count), dice.sample(COLOURS, count), strict=True))
    context = " ".join(f"The {thing} is {colour}." for thing, colour in facts)
    thing, colour = dice.choice(facts)
    answers = {"text": [thing], "answer_start": [context.index(thing)]}
    return {"question": f"What is {colour}?", "context": context, "answers": answers}


def point(dice: random.Random) -> Record:
    features = [dice.gauss() for _ in range(8)]
    return {"features": features, "label": int(features[0] + features[1] > 0)}


def write(folder: Path) -> None:
    dice = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "text.txt").write_text(" ".join(sentence(dice) for _ in range(1000)))
    makers: dict[str, Callable[[random.Random], Record]] = {
        "t5": translation,
        "mrpc": paraphrase,
        "stsb": similarity,
        "squad": question,
        "binary": point,
    }
    for part, size in SIZES.items():
        for name, make in makers.items():
            lines = (json.dumps(make(dice)) + "\n" for _ in range(size))
            (folder / f"{name}.{part}.jsonl").write_text("".join(lines))
        for index in range(size):
            colour = COLOURS[index % 3]
            noise = Image.frombytes("RGB", (32, 32), dice.randbytes(3 * 32 * 32))
            path = folder / "images" / part / colour / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.blend(Image.new("RGB", noise.size, colour), noise, 0.5).save(path)


if __name__ == "__main__":
    write(Path("runs/samples"))
