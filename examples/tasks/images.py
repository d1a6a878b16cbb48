"""Image classification, from folders that have a folder of images for each class."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

from weighpoint.torch.pipeline import Outcome, Task

# ImageNet's, which most pretrained models expect.
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Images:
    def __init__(self, folder: str, classes: list[str], size: int, flips: bool) -> None:
        found = sorted(Path(folder).glob("[!.]*/[!.]*"))
        self.paths = [
            each for each in found if each.suffix.lower() in Image.registered_extensions()
        ]
        self.classes, self.size, self.flips = classes, size, flips

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.paths[index]
        with Image.open(path) as image:
            square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (self.size,) * 2)
        pixels = ((torch.from_numpy(np.array(square)) / 255 - MEAN) / DEVIATION).permute(2, 0, 1)
        if self.flips and torch.rand(()) < 0.5:
            pixels = pixels.flip(2)
        return {"pixel_values": pixels, "labels": self.classes.index(path.parent.name)}


def loss(model: Any, batch: Any) -> Outcome:
    result = model(**batch)
    return Outcome(result.loss, outputs=result.logits.argmax(-1) == batch["labels"])


def accuracy(outcomes: list[Outcome]) -> dict[str, float]:
    return {"accuracy": float(torch.cat([each.outputs for each in outcomes]).double().mean())}


def task(model: str, train: str, validation: str, size: int = 224) -> Task:
    classes = sorted(each.name for each in Path(train).glob("[!.]*/"))
    return Task(
        AutoModelForImageClassification.from_pretrained(
            model,
            id2label=dict(enumerate(classes)),
            label2id={name: index for index, name in enumerate(classes)},
            ignore_mismatched_sizes=True,
        ),
        train=Images(train, classes, size, flips=True),
        validation=Images(validation, classes, size, flips=False),
        loss=loss,
        metrics=accuracy,
    )
