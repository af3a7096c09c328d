"""Whether training through sparse attention recovers its loss, by `dynattn adapt`.

Usage: python hardware/sim/studies/adapted.py SST_2_DEV.tsv XQUAD.json PROSE.txt... [--run NAME]...

No scored item is trained on. SST-2's first 200 rows and XQuAD's articles 17 to 21 are for choosing
settings (--validate), and the later ones are the test. The models learn from the prose, which has
no labels, and from the questions of XQuAD's first 17 articles. Each result is saved as it comes.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from common import load, save

MODELS = {
    "sst-2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "xquad": "distilbert/distilbert-base-cased-distilled-squad",
}
TRAINING = {"sst-2": "--rate 0.003 --bf16", "xquad": "--bf16"}
METHODS = {
    "dense": "--method dense",
    "dsa at 0.1": "--set density=0.1",
    "dsa at 0.05": "--set density=0.05",
    "random": "--set density=0.1 --random",
    "unrounded": "--set density=0.1 --set bits=32",
    "xm": "--method xm --set m=32 --set n=8 --set query_pruning=2 --set bits=4 "
    "--set thresholds=1.5,0.2",
}
VALIDATION_ROWS, TRAINING_ARTICLES, VALIDATION_ARTICLES = 200, 17, 5
QUESTION_WORDS = ("What", "What", "Who", "When", "Where", "Which", "How many", "Why")


def paragraphs(prose: list[Path]) -> list[str]:
    """Without WikiText's spaces around punctuation. Its paragraphs are lines, and a book's not."""
    text = "\n\n".join(path.read_text(encoding="utf-8-sig") for path in prose)
    text = re.sub(r" @(.)@ ", r"\1", text)
    text = re.sub(r" (?=[,.;:)]|'s)|(?<=\() ", "", text)
    return [" ".join(part.split()) for part in re.split(r"\n\s*\n|\n(?= )", text)]


def sentences(paragraph: str) -> list[str]:
    return [x for x in re.split(r"(?<=[.!?]) ", paragraph) if 5 <= len(x.split()) <= 40]


def made_up_question(paragraph: str, dice: random.Random) -> dict[str, Any]:
    """A question word, and some words of one sentence."""
    words = dice.choice(sentences(paragraph)).rstrip(".").split()
    first = dice.randrange(len(words) - 4)
    question = " ".join([dice.choice(QUESTION_WORDS), *words[first : first + dice.randint(4, 12)]])
    return {"context": paragraph, "qas": [{"question": f"{question}?", "answers": []}]}


def reviews(table: Path, prose: list[str], validate: bool) -> tuple[str, str]:
    """The texts of the files to train on and to score on."""
    header, *rows = table.read_text(encoding="utf-8").splitlines()
    scored = rows[:VALIDATION_ROWS] if validate else rows[VALIDATION_ROWS:]
    unlabelled = (x.replace('"', "") for paragraph in prose for x in sentences(paragraph))
    return "\n".join(["sentence", *unlabelled]), "\n".join([header, *scored])


def questions(squad: Path, prose: list[str], validate: bool) -> tuple[str, str]:
    articles = json.loads(squad.read_text(encoding="utf-8"))["data"]
    own, others = articles[:TRAINING_ARTICLES], articles[TRAINING_ARTICLES:]
    scored = others[:VALIDATION_ARTICLES] if validate else others[VALIDATION_ARTICLES:]
    dice = random.Random(0)
    suited = (x for x in prose if 70 <= len(x.split()) <= 220 and sentences(x))
    own.append({"paragraphs": [made_up_question(x, dice) for x in suited]})
    return json.dumps({"data": own}), json.dumps({"data": scored})


def adapt(model: str, texts: tuple[str, str], flags: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "train"), Path(folder, "scored")
        for path, text in zip(files, texts, strict=True):
            path.write_text(text, encoding="utf-8")
        command = [sys.executable, "-m", "dynattn", "adapt", model, "--json", *flags.split()]
        command += [f"--data={files[0]}", f"--held-out={files[1]}", f"--output={folder}/adapted"]
        report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {"flags": flags} | {x: report[x] for x in ("held_out", "dense", "before", "after")}


def main(
    sst: Path,
    xquad: Path,
    prose: list[Path],
    run: Annotated[list[str] | None, typer.Option(help='As "xquad: xm". Repeatable.')] = None,
    validate: Annotated[str | None, typer.Option(help="Try these flags, and only print.")] = None,
) -> None:
    text, trying = paragraphs(prose), validate is not None
    data = {"sst-2": reviews(sst, text, trying), "xquad": questions(xquad, text, trying)}
    for name in run or list(load("adapted")):
        task, method = name.split(": ")
        result = adapt(MODELS[task], data[task], f"{METHODS[method]} {validate or TRAINING[task]}")
        print(name, result, flush=True)
        if not trying:
            save("adapted", load("adapted") | {name: result})


if __name__ == "__main__":
    typer.run(main)
