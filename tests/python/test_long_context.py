"""The long-context task, and resuming `eval`."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tiny_models import make_model, save_model, words
from tokenizers import ByteLevelBPETokenizer

import dynattn.hf
from dynattn._tool.tasks import comparison, resuming
from dynattn._tool.tasks.evaluate import load_task
from dynattn._tool.tasks.haystack import MOST_QUESTIONS, Haystack
from dynattn._tool.tasks.long_context import Answer, Transcript, paired_interval
from dynattn._tool.tasks.task import Source

SUITE = ("eval", "model", "--task", "long-context", "--length", 1400, "--questions", 1)
TEXT = ("eval", "model", "--text", "a.txt", "--length", 60, "--windows", 4)
HARSH = ("--method", "topk", "--set", "top_k=4")


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(words(400))
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        [Haystack("", MOST_QUESTIONS, 2000).document(99)], 700, show_progress=False
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer).save_pretrained(
        "model"
    )
    made = make_model("LlamaForCausalLM", vocab_size=700, max_position_embeddings=1400)
    made.save_pretrained("model")
    return made


@pytest.mark.parametrize("seed", "abc")
@pytest.mark.parametrize(("questions", "length"), [(1, 500), (MOST_QUESTIONS, 8000)])
def test_the_document_gives_each_answer_and_no_other(seed, questions, length):
    haystack = Haystack(seed, questions, length)
    text, asked = haystack.document(300), haystack.questions
    assert text == Haystack(seed, questions, length).document(300)
    assert text != Haystack(seed * 2, questions, length).document(300)
    for question in asked["needles"] + asked["variables"]:
        facts = [f"\n{prompt.removeprefix('. ')} " for prompt, _ in question.steps]
        assert [re.findall(rf"{x}(\w+)", text) for x in facts] == [[x] for _, x in question.steps]
        assert facts == sorted(facts, key=text.index)
    for question in asked["values"]:
        assert re.findall(rf"\n{question.steps[0][0]} (\w+)", text) == [
            x for _, x in question.steps
        ]
    for question in asked["frequent"]:
        ((prompt, answer),) = question.steps
        votes = " ".join(re.findall(rf"Votes for best {prompt.split()[-1]} (.*)\.", text))
        (first, most), (_, fewer) = Counter(votes.split()).most_common(2)
        assert first == answer
        assert most >= 3 * fewer


def test_an_answer_needs_every_token_unless_another_is_as_right():
    sample, answer = Transcript(torch.tensor([0, 5, 6]), []), Answer("", 0, range(1, 3), (9,))
    choices = [(0, 5, 6), (0, 5, 9), (0, 9, 0), (0, 8, 6)]
    assert [sample.is_right(answer, x.__getitem__) for x in choices] == [True, False, True, False]


@torch.inference_mode()
def test_decoding_runs_single_rows_that_see_what_prefill_saw(model):
    task, _ = load_task("model", "long-context", Source(length=1400, questions=1))
    (sample,), calls, logits = task.samples, [], []
    assert 1370 < len(sample.ids) <= 1400
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    spelled = [tokenizer.decode(sample.ids[[*x.places]]).strip() for x in sample.answers]
    asked = Haystack("0/0", 1, 1400).questions.values()
    assert spelled == [answer for questions in asked for _, answer in questions[-1].steps]
    for answer in sample.answers[::2]:  # makes every other answer the model's own
        for place in answer.places:
            sample.ids[place] = model(sample.ids[None, :place]).logits[0, -1].argmax()
    whole = model(sample.ids[None]).logits[0]
    model.lm_head.register_forward_hook(lambda *x: logits.append(x[2][0]))
    with dynattn.hf.watch(model, calls.append, method="dense"):
        result = task.run(model, sample)
    assert result["prefill"] == result["decoding"] == [True, False] * 4
    assert {call.query.shape[2] for call in calls[2:]} == {1}
    rows = [call.key.shape[2] - 1 for call in calls[2::2]]
    torch.testing.assert_close(torch.cat(logits[1:]), whole[rows], atol=1e-3, rtol=0)

    sparse = result | {"decoding": [False] * 8}
    scores = task.details(task.tally(model, sample, result, sparse))["scores"]
    decoded = {x["kind"]: (x["dense"], x["sparse"], x["dense_fails"]) for x in scores[1::2]}
    assert decoded == {
        "needles": (1, 0, False),
        "values": (1 / 3, 0, True),
        "variables": (2 / 3, 0, False),
        "frequent": (0, 0, True),
        "all": (0.5, 0, False),
    }


@pytest.mark.parametrize(
    ("count", "loses", "gains"), [(12, 0.1, 0), (48, 0.2, 0.1), (200, 0.05, 0.05)]
)
def test_the_interval_covers_the_truth_about_as_often_as_it_says(count, loses, gains):
    draws = np.random.default_rng(0).choice(
        [-1, 0, 1], (2000, count), p=[loses, 1 - loses - gains, gains]
    )
    ends = np.array([paired_interval(count, x.sum(), (x**2).sum()) for x in draws])
    covered = np.mean((ends[:, 0] <= gains - loses) & (gains - loses <= ends[:, 1]))
    assert 0.93 < covered < (0.98 if count > 12 else 1)  # few questions err on the wide side


def test_the_report_says_when_dense_fails(run_command, model):
    printed = run_command(*SUITE)
    assert re.search(r"needles +decoding +1 +0.0% +0.0% +\+0.0 +-65.3 to \+65.3", printed)
    assert "Dense scores under 50% on needles in decoding, so that row proves nothing" in printed


def without_times(report):
    return re.sub(r'_seconds": .*', "", report)


@pytest.mark.parametrize(
    ("command", "runs", "repeated"), [(TEXT, 8, 1), ((*SUITE, "--windows", 2), 4, 0)]
)
def test_an_interrupted_run_resumes(run_command, model, monkeypatch, command, runs, repeated):
    command = (*command, *HARSH, "--json")
    expected, run_side, started = run_command(*command), comparison.run_side, []

    def interrupted(*arguments):
        started.append(None)
        if len(started) == 4:
            raise KeyboardInterrupt
        return run_side(*arguments)

    monkeypatch.setattr(comparison, "run_side", interrupted)
    monkeypatch.setattr(resuming, "_SECONDS_BETWEEN_WRITES", 0)
    with pytest.raises(SystemExit):
        run_command(*command, "--resume", "model/p")
    resumed = run_command(*command, "--resume", "model/p")
    assert without_times(resumed) == without_times(expected)
    assert run_command(*command, "--resume", "model/p") == resumed
    assert len(started) == runs + 1 + repeated


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (None, ["--threshold", 1], r"other settings \(options"),
        (None, ["--skip", 1], r"other settings \(data"),
        (None, ["--dtype", "bf16"], r"other settings \(dtype"),
        (lambda: Path("a.txt").write_text(words(400, 1)), [], r"other settings \(data"),
        (lambda: save_model("model", "LlamaForCausalLM", 1), [], r"other settings \(model"),
        (lambda: Path("p").write_text("my notes"), [], "not a usable progress file"),
        (lambda: edit(version=3.0), [], "needs a newer dynattn"),
        (lambda: edit(done=9), [], "9 samples as done"),
        (lambda: edit(sides=[{}]), [], "lacks 'method'"),
        (None, ["--resume", "a.txt"], "would overwrite"),
        (None, ["--resume", "model/config.json"], "would overwrite"),
    ],
)
def test_another_runs_file_is_refused_and_kept(run_command, model, change, arguments, message):
    run_command(*TEXT, "--resume", "p")
    if change:
        change()
    before = Path("p").read_text()
    with pytest.raises(SystemExit, match=message):
        run_command(*TEXT, "--resume", "p", *arguments)
    assert Path("p").read_text() == before


def edit(**fields):
    Path("p").write_text(json.dumps(json.loads(Path("p").read_text()) | fields))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*SUITE, "--length", 100), "over --length 100"),
        ((*SUITE, "--questions", 13), "12 at most"),
        ((*SUITE, "--text", "a.txt"), "writes its own text"),
        ((*TEXT, "--seed", 0), "--seed does not apply"),
        (("tune", *SUITE[1:-2]), "too coarse"),
    ],
)
def test_mistakes_get_one_line(run_command, model, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_command(*arguments)
