"""Classifying texts and images: accuracy where there are labels, and agreement with dense."""

import re
from collections import defaultdict
from typing import Any

import torch

from .folders import list_files
from .media import IMAGE_SUFFIXES, count_patches, image_reader, in_dtype
from .models import choose_length, load_tokenizer
from .tables import read_rows
from .task import Inputs, Source, Tally, Task, tally_choices


def _plain(label: str) -> str:
    return re.sub(r"\.0+$", "", label.strip().lower().replace("_", " "))


def _classes_by_label(config: Any) -> dict[str, set[int]]:
    """A label is a class's number, its name, or one of the name's comma-separated synonyms."""
    classes = defaultdict(set)
    for number, name in config.id2label.items():
        for synonym in (name, *name.split(",")):
            classes[_plain(synonym)].add(int(number))
    return {str(number): {int(number)} for number in config.id2label} | classes


def _unknown_label(label: str, config: Any) -> str:
    names = ", ".join(repr(name) for name in list(config.id2label.values())[:3])
    return (
        f"{label!r} is not a class of this model; "
        f"use a number from 0 to {len(config.id2label) - 1} or a name such as {names}"
    )


class Classification(Task):
    """A sample is an input and the classes that count as right, or None."""

    def _check_model(self, config: Any) -> None:
        if config.num_labels < 2 or config.problem_type == "multi_label_classification":
            raise ValueError("this task needs a model that chooses one class of several")

    def _take(self, samples: list[tuple[Any, set[int] | None]]) -> None:
        self.samples = samples
        self.metric = "agreement" if samples[0][1] is None else "accuracy"

    def tally(self, model: Any, sample: Any, dense: Any, sparse: Any) -> Tally:
        right, chosen = sample[1], [int(side.argmax()) for side in (dense, sparse)]
        total: Tally = {"accuracy": (chosen[0] in right, chosen[1] in right)} if right else {}
        total["agreement"] = 1, chosen[0] == chosen[1]
        return total | tally_choices(dense.float().log_softmax(1), sparse.float().log_softmax(1))


class TextClassification(Classification):
    auto_class = "AutoModelForSequenceClassification"
    unit = "rows"
    takes = ("columns",)

    def __init__(self, model_name: str, config: Any, source: Source) -> None:
        self._check_model(config)
        path, classes = source.need_path("a TSV or CSV file"), _classes_by_label(config)
        rows = source.choose(read_rows(path, source.columns), "rows")
        for row in rows:
            if row.label is not None and _plain(row.label) not in classes:
                raise ValueError(f"{path}, line {row.line}: {_unknown_label(row.label, config)}")
        tokenizer = load_tokenizer(model_name)
        limit = choose_length(config, tokenizer, source.length)
        inputs = [
            tokenizer(*row.texts, truncation=True, max_length=limit, return_tensors="pt")
            for row in rows
        ]
        self.length = max(tokens["input_ids"].shape[1] for tokens in inputs)
        if self.length > limit:
            raise ValueError(f"--length {limit} leaves no room for text")
        labels = [None if row.label is None else classes[_plain(row.label)] for row in rows]
        self._take(list(zip(inputs, labels, strict=True)))

    def run(self, model: Any, sample: Any) -> Any:
        return model(**sample[0]).logits

    def inputs(self, sample: Any) -> list[Inputs]:
        return [dict(sample[0])]


class ImageClassification(Classification):
    """Images are labelled when they lie in subfolders named after the model's classes."""

    auto_class = "AutoModelForImageClassification"
    unit = "images"
    takes = ("image_size",)

    def __init__(self, model_name: str, config: Any, source: Source) -> None:
        self._check_model(config)
        if source.length is not None:
            raise ValueError("--length does not apply to images; --image-size does")
        folder, classes = source.need_path("a folder of images"), _classes_by_label(config)
        paths = source.choose(list_files(folder, IMAGE_SUFFIXES), "images")
        labels = [
            None if folder in (p, p.parent) else classes.get(_plain(p.parent.name)) for p in paths
        ]
        if any(labels) and not all(labels):
            stray = paths[labels.index(None)]
            raise ValueError(f"{stray}: its folder {_unknown_label(stray.parent.name, config)}")
        pixels = list(map(image_reader(model_name, config, source.image_size), paths))
        self.length = max(count_patches(config, inputs) for inputs in pixels)
        self._take(list(zip(pixels, labels, strict=True)))

    def run(self, model: Any, sample: Any) -> torch.Tensor:
        logits: torch.Tensor = model(**in_dtype(sample[0], model.dtype)).logits
        return logits
