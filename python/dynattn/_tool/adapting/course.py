"""A whole run: fit, score, train, score again and save."""

import copy
import itertools
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ... import dsa
from ..._formats.profiles import Profile
from ..tasks.comparison import Progress, Side, part_of, run_side
from ..tasks.task import Inputs, Task, add_tally
from .checkpoint import count_done, describe_settings, restore, write_checkpoint
from .lessons import lessons, some_of
from .losses import blocks_of
from .saving import Saver
from .student import Student

TASKS = ("perplexity", "masked", "classification", "qa")
_HELD_OUT_SHARE = 8
_MOST_HELD_OUT = 256
_FITTING_TOKENS = 8192
_WARM_UP_SHARE = 0.05
_SECONDS_BETWEEN_CHECKPOINTS = 120.0


@dataclass(frozen=True)
class Course:
    options: dict[str, Any]  # of `enable`
    fitting: dict[str, Any] | None  # of `dsa.fit`, if the method has predictors
    steps: int
    tokens: int  # in a step
    rate: float
    bf16: bool

    def rate_at(self, step: int) -> float:
        """Rises, and then falls to 0 in a line."""
        rise = min((step + 1) / (_WARM_UP_SHARE * self.steps), 1)
        return self.rate * rise * (1 - step / self.steps)


def hold_out(task: Task) -> Task:
    """Moves the task's last samples to a new one."""
    if len(task.samples) < 2:
        raise ValueError(f"the data has too few {task.unit} to hold any out; pass --held-out")
    count = min(max(len(task.samples) // _HELD_OUT_SHARE, 1), _MOST_HELD_OUT)
    held = copy.copy(task)
    task.samples, held.samples = task.samples[:-count], task.samples[-count:]
    return held


def _score(
    student: Student, task: Task, dense: list[Any], progress: Progress
) -> dict[str, dict[str, float]]:
    """`dense` holds the teacher's results, or is filled with them."""
    sparse = Side(student.options)
    for index, sample in enumerate(task.samples):
        if index == len(dense):
            dense.append(run_side(student.teacher, task, sample, Side(None), lambda _: None))
        found = run_side(student.model, task, sample, sparse, lambda _: None)
        add_tally(sparse.total, task.tally(student.teacher, sample, dense[index], found))
        progress((index + 1) / len(task.samples))
    rows = task.metrics(sparse.total) | {"sparsity": (0.0, sparse.stats.sparsity)}
    return {
        side: {x: row[i] for x, row in rows.items()} for i, side in enumerate(("dense", "sparse"))
    }


def _enrol(teacher: Any, inputs: list[Inputs], course: Course) -> Student:
    if not blocks_of(teacher):
        raise NotImplementedError(f"{type(teacher).__name__} has no blocks that adapt can find")
    predictors = None
    if course.fitting is not None:
        predictors = dsa.fit(teacher, some_of(inputs, _FITTING_TOKENS), **course.fitting)
    return Student(teacher, course.options, predictors)


def _keep_checkpoint(path: Path, student: Student, settings: dict[str, Any], done: int) -> None:
    """A failure must not end the run, which would lose the very steps that it was to keep."""
    try:
        write_checkpoint(path, student, settings, done)
    except (OSError, ValueError) as error:
        print(f"dynattn: {error}; training goes on without this checkpoint", file=sys.stderr)


def adapt(
    name: str,
    tasks: tuple[Task, Task],
    course: Course,
    output: Path,
    resume: Path | None,
    progress: Progress,
) -> dict[str, Any]:
    """Trains on the first task. Gives the scores on the second: dense, before and after."""
    task, held_out = tasks
    inputs = [x for sample in task.samples for x in task.inputs(sample)]
    teacher = task.load_model(name)
    settings = describe_settings(teacher, inputs, asdict(course))
    done = count_done(resume, settings, teacher) if resume and resume.exists() else 0
    saver = Saver(name, task.load_model(name, "auto"), output)
    student = _enrol(teacher, inputs, course)
    dense: list[Any] = []
    before = _score(student, held_out, dense, part_of(progress, 0, 10))
    if resume and done:
        restore(resume, student)
    written = time.monotonic()
    remaining = itertools.islice(lessons(inputs, course.tokens), done, course.steps)
    for step, lesson in enumerate(remaining, done):
        student.learn(lesson, course.rate_at(step), course.bf16)
        is_due = time.monotonic() - written >= _SECONDS_BETWEEN_CHECKPOINTS
        if resume and (is_due or step + 1 == course.steps):
            _keep_checkpoint(resume, student, settings, step + 1)
            written = time.monotonic()
        progress(0.1 + 0.8 * (step + 1) / course.steps)
    saver.round_weights(student)
    after = _score(student, held_out, dense, part_of(progress, 9, 10))
    scores = {"dense": before["dense"], "before": before["sparse"], "after": after["sparse"]}
    record = {"steps": course.steps, "tokens": course.tokens, "rate": course.rate} | scores
    saver.save(student, Profile(name, course.options, record, {}, []))
    return record
