"""Extractive question answering, by exact match and F1."""

from dataclasses import dataclass
from typing import Any

import torch

from .models import choose_length, load_tokenizer
from .squad import Question, exact_match, f1, read_questions
from .task import EXPECTED, Inputs, Source, Tally, Task, add_tally, tally_choices

_USUAL_LENGTH = 384
_LONGEST_ANSWER = 30  # tokens
_CANDIDATES = 20


@dataclass(frozen=True)
class Passage:
    """The question with as much of its context as fits."""

    inputs: Inputs
    context: slice  # the context's place among the tokens
    offsets: list[tuple[int, int]]  # its tokens' places among its characters


def _passages(tokenizer: Any, question: Question, length: int) -> list[Passage]:
    """A long context is cut into passages that overlap by a third of `length`, at most by half."""
    whole = tokenizer(question.text, question.context, return_offsets_mapping=True)
    places = [place for place, part in enumerate(whole.sequence_ids()) if part == 1]
    if not places:
        raise ValueError(f"the question {question.text[:60]!r} has an empty context")
    first, stop = places[0], places[-1] + 1
    room = length - (len(whole["input_ids"]) - len(places))
    if room < 2:
        raise ValueError(
            f"--length {length} has no room beside the question {question.text[:60]!r}"
        )
    overlap = min(length // 3, room // 2)
    offsets, passages = whole.pop("offset_mapping"), []
    for start in range(first, max(stop - overlap, first + 1), room - overlap):
        end = min(start + room, stop)
        inputs = {
            name: torch.tensor([row[:first] + row[start:end] + row[stop:]])
            for name, row in whole.items()
        }
        passages.append(Passage(inputs, slice(first, first + end - start), offsets[start:end]))
    return passages


def _spans(passage: Passage, logits: torch.Tensor, context: str) -> list[tuple[float, str]]:
    starts, ends = logits[:, passage.context]
    allowed = torch.ones(len(starts), len(ends), dtype=torch.bool).triu().tril(_LONGEST_ANSWER - 1)
    places = allowed.nonzero()
    best = (starts[places[:, 0]] + ends[places[:, 1]]).topk(min(_CANDIDATES, len(places)))
    return [
        (score, context[passage.offsets[start][0] : passage.offsets[end][1]])
        for score, (start, end) in zip(
            best.values.tolist(), places[best.indices].tolist(), strict=True
        )
    ]


class QuestionAnswering(Task):
    auto_class = "AutoModelForQuestionAnswering"
    unit = "questions"
    metric = "f1"

    def __init__(self, model_name: str, config: Any, source: Source) -> None:
        questions = read_questions(source.need_path("a SQuAD JSON file"))
        self._may_abstain = not all(question.answers for question in questions)
        tokenizer = load_tokenizer(model_name)
        limit = choose_length(config, tokenizer, source.length)
        self.length = source.length or min(limit, _USUAL_LENGTH)
        self.samples = [
            (question, _passages(tokenizer, question, self.length))
            for question in source.choose(questions, "questions")
        ]

    def run(self, model: Any, sample: Any) -> list[torch.Tensor]:
        """Start and end logits for each passage, `[2, tokens]`."""
        outputs = (model(**passage.inputs) for passage in sample[1])
        return [torch.cat([out.start_logits, out.end_logits]).float() for out in outputs]

    def inputs(self, sample: Any) -> list[Inputs]:
        return [passage.inputs for passage in sample[1]]

    def logits(self, model: Any, probe: Any) -> torch.Tensor:
        return torch.cat(self.run(model, probe), dim=1)

    def _candidates(self, sample: Any, logits: list[torch.Tensor]) -> list[tuple[float, str]]:
        """Answers with their scores, best first. The first token stands for no answer."""
        question, passages = sample
        found = [
            span
            for passage, scores in zip(passages, logits, strict=True)
            for span in _spans(passage, scores, question.context)
        ]
        if self._may_abstain:
            found.append((min(float(scores[:, 0].sum()) for scores in logits), ""))
        return sorted(found, key=lambda span: -span[0])

    def tally(self, model: Any, sample: Any, dense: Any, sparse: Any) -> Tally:
        believed = self._candidates(sample, dense)
        answers = believed[0][1], self._candidates(sample, sparse)[0][1]
        references = sample[0].answers or [""]
        total: Tally = {}
        for score in (exact_match, f1):
            best = [max(score(answer, wanted) for wanted in references) for answer in answers]
            total[score.__name__] = best[0], best[1]
        sides = (torch.cat(side, dim=1).log_softmax(1) for side in (dense, sparse))
        total["kl_divergence"] = 0.0, tally_choices(*sides)["kl_divergence"][1] / 2
        chances = torch.tensor([score for score, _ in believed]).softmax(0).tolist()
        for chance, (_, truth) in zip(chances, believed, strict=True):
            scores = chance * f1(answers[0], truth), chance * f1(answers[1], truth)
            add_tally(total, {EXPECTED: scores})
        return total | {"count": (1, 1)}
