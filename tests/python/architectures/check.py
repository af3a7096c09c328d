"""One architecture: dynattn at full density, on its sparse path, against eager attention."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import traceback

import torch
import transformers
from transformers import PreTrainedModel

import dynattn
import dynattn.hf
from dynattn._switching.comparison import _tensors

from . import configs, feeds
from .exceptions import UNUSED

KEEP_ALL = {"threshold": 0, "never_dense": True}
TOLERANCE = 1e-3  # of an output's largest change, over its largest value
MOST_WEIGHTS = 100_000_000
_PREFERRED = ("ForConditionalGeneration", "ForCausalLM", "LMHeadModel", "Model")


class OutOfTime(BaseException):
    """Not an Exception, which a check takes for one more input that did not fit."""


def architectures():
    """The name of each package in `transformers.models` that has a model."""
    found = pkgutil.iter_modules(transformers.models.__path__)
    return [x.name for x in found if x.ispkg and x.name != "auto" and _modelling_files(x.name)]


def _modelling_files(name):
    found = pkgutil.iter_modules([f"{path}/{name}" for path in transformers.models.__path__])
    return [f"transformers.models.{name}.{x.name}" for x in found if x.name.startswith("modeling_")]


@functools.cache
def _calls_interface(kind):
    functions = (inspect.unwrap(x) for x in vars(kind).values() if inspect.isfunction(x))
    adapted = kind.__name__.endswith("BloomAttention")  # `enable` leads it there
    return adapted or any("ALL_ATTENTION_FUNCTIONS" in x.__code__.co_names for x in functions)


def _attention_in(module):
    return {kind for kind in set(map(type, module.modules())) if _calls_interface(kind)}


def _describe(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:200]
    return f"{type(error).__name__} at {place.filename.rpartition('/')[2]}:{place.lineno}: {text}"


def _amplify(model):
    """Scores of about unit size, and no gate shut, so that a wrong mask reaches the output."""
    for name, weights in model.named_parameters():
        if not weights.is_floating_point() or not weights.numel():
            continue
        if re.search(r"sinks|relative_\w*bias", name):
            weights.normal_()
        elif weights.squeeze().ndim > 1 and not re.search("A_log|norm", name):
            is_table = re.search(r"embed\w*\.weight|shared|wte", name) and weights.ndim == 2
            fan_in = weights.shape[-1] if "experts" in name else weights[0].numel()
            weights.normal_(std=0.3 if is_table else fan_in**-0.5)
        elif weights.abs().max() < 0.011:
            weights.normal_(mean=0 if "bias" in name else 0.5, std=0.1)


def _difference(expected, found, mask):
    worst, outputs = 0.0, dict(_tensors(found))
    for name, a in _tensors(expected):
        if "attentions" in name:  # a few models return their probabilities unasked
            continue
        b = outputs[name]
        if a.shape != b.shape:
            return float("inf")
        if mask is not None and a.ndim > 2 and len(a) == len(mask) and a.shape[1] >= mask.shape[1]:
            real = torch.nn.functional.pad(mask, (a.shape[1] - mask.shape[1], 0), value=1).bool()
            a, b = a[real], b[real]
        known = a.abs() < 1e4  # a greater logit is a token that is ruled out
        change = (a - b).where(known, 0).abs().max() / a.where(known, 0).abs().max().clamp(1e-9)
        worst = max(worst, float(change.nan_to_num(float("inf"))))
    return worst


@dataclasses.dataclass
class Findings:
    wanted: set = dataclasses.field(default_factory=set)  # classes that call the interface
    shown: set = dataclasses.field(default_factory=set)  # those that moved a compared output
    right: list = dataclasses.field(default_factory=list)
    wrong: list = dataclasses.field(default_factory=list)
    crashed: list = dataclasses.field(default_factory=list)
    refused: list = dataclasses.field(default_factory=list)
    obstacles: list = dataclasses.field(default_factory=list)  # met without dynattn
    as_sdpa: list = dataclasses.field(default_factory=list)  # right, though unlike eager
    bare: list = dataclasses.field(default_factory=list)  # shown in a layer fed on its own
    error: float = 0.0

    @property
    def failed(self):
        return next((x for x in ("wrong", "crashed", "refused") if getattr(self, x)), None)

    def verdict(self):
        if self.failed:
            return self.failed
        if not self.shown:
            return "untested"
        return "partly tested" if self.wanted - self.shown else "right"

    def report(self):
        lists = {name: x for name, x in vars(self).items() if x and isinstance(x, list)}
        return lists | {
            "verdict": self.verdict(),
            "interface": bool(self.wanted),
            "error": self.error,
            "unreached": sorted(kind.__name__ for kind in self.wanted - self.shown),
        }


def _seeded(function, inputs):
    torch.manual_seed(1)
    output = function(**copy.deepcopy(inputs))  # a few models write into their inputs
    bare = isinstance(function, torch.nn.Module) and not isinstance(function, PreTrainedModel)
    return output[0] if bare and isinstance(output, tuple) else output


def _cases(part, inputs):
    """Each case's name, function, inputs, and the mask of the rows to compare."""
    generates = isinstance(part, PreTrainedModel) and part.can_generate()
    generates &= "CTC" not in type(part).__name__  # whose `generate` is a prefill

    def generate(**given):
        given.pop("decoder_input_ids", None)
        steps = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}
        if part.config.is_encoder_decoder and part.generation_config.decoder_start_token_id is None:
            steps["decoder_start_token_id"] = 0
        return part.generate(**given, **steps, output_logits=True, return_dict_in_generate=True)[
            "logits"
        ]

    yield "prefill", part, inputs, None
    if generates:
        yield "generation", generate, inputs, None
    for side in ("right", "left"):
        if given := feeds.padded(part, inputs, side):
            yield f"{side}-padded prefill", part, given, given["attention_mask"]
            if generates and side == "left":
                yield "left-padded generation", generate, given, None


def _show_that_attention_counts(model, part, inputs, expected, findings):
    """A class counts as tested only if wrong attention in it would have failed the comparison."""
    for kind in _attention_in(part) - findings.shown:

        def spoil(call, kind=kind):
            if not isinstance(model.get_submodule(call.layer), kind):
                return None
            return dynattn.attention(-call.query, call.key, call.value, **call.problem, **KEEP_ALL)

        with dynattn.hf.watch(model, spoil, **KEEP_ALL):
            if _difference(expected, _seeded(part, inputs), None) > 3 * TOLERANCE:
                findings.shown.add(kind)
                if not isinstance(part, PreTrainedModel):
                    findings.bare.append(kind.__name__)


@contextlib.contextmanager
def _default_attention(model):
    """What a model loads with, for where Transformers' own two attentions disagree.

    Eager attention misreads a boolean mask, and the two fill a row that sees no key differently.
    """
    parts = [x for x in model.modules() if isinstance(x, PreTrainedModel) and x._supports_sdpa]
    for part in parts:
        part.config._attn_implementation_internal = "sdpa"
    yield
    for part in parts:
        part.config._attn_implementation_internal = "eager"


def _check_part(model, part, findings):
    """`part` is `model`, or a module in it. False if nothing that we feed it reaches attention."""
    name, reached, failures = type(part).__name__, [], []
    unshown = [x for x in part.modules() if type(x) in findings.wanted - findings.shown]
    config = getattr(part, "config", model.config)
    guesses = feeds.guesses(part, config)
    while inputs := next(guesses, None):
        with contextlib.ExitStack() as hooks:
            for module in unshown:
                hooks.enter_context(module.register_forward_pre_hook(lambda *_: reached.append(1)))
            reached.clear()
            try:
                first = _seeded(part, inputs)
            except Exception as error:
                failures.append(_describe(error))
                more = feeds.with_placeholders(part, config, inputs, failures[-1])
                guesses = itertools.chain(more, guesses)
                continue
        if reached or not findings.wanted:
            break
    else:
        findings.obstacles += [f"{name}: {x}" for x in dict.fromkeys(failures or ["no input"])]
        return False
    for case, function, given, mask in _cases(part, inputs):
        label = f"{name}, {case}"
        try:
            expected = first if case == "prefill" else _seeded(function, given)
        except Exception as error:
            findings.obstacles.append(f"{label}: {_describe(error)}")
            continue
        try:
            switch = dynattn.enable(model, **KEEP_ALL)
            found = _seeded(function, given)
        except Exception as failure:
            named = isinstance(failure, NotImplementedError) and "dynattn" in str(failure)
            (findings.refused if named else findings.crashed).append(
                f"{label}: {failure if named else _describe(failure)}"
            )
            return True
        finally:
            dynattn.disable(model)
        error = _difference(expected, found, mask)
        if error > TOLERANCE:
            with _default_attention(model):
                error = _difference(_seeded(function, given), found, mask)
            findings.as_sdpa += [label] * (error <= TOLERANCE)
        if error > TOLERANCE:
            findings.wrong.append(f"{label}: off by {error:.2%}")
        elif switch.stats.paths["sparse"]:
            findings.right.append(label)
            findings.error = max(findings.error, error)
            if case == "prefill":
                _show_that_attention_counts(model, part, inputs, expected, findings)
        else:
            findings.obstacles.append(f"{label}: never sparse: {switch.stats.note}")
    return True


def _check_model(kind, size, findings):
    """False if another size may do better."""
    if size.crossed and not hasattr(kind.config_class, "add_cross_attention"):
        return False
    config = configs.shrink(kind.config_class(), size)
    with torch.device("meta"):
        outline = kind._from_config(config, attn_implementation="eager")
    own = _attention_in(outline)
    if not findings.wanted:
        findings.wanted = own  # it has no attention of its own, and may borrow another's
    if not findings.wanted:
        try:
            dynattn.enable(outline)
        except NotImplementedError as refusal:
            findings.refused.append(str(refusal))
            return True
    elif not own & (findings.wanted - findings.shown):
        return size != configs.SIZES[0]
    if sum(x.numel() for x in outline.parameters()) > MOST_WEIGHTS / (1 if size.heads == 4 else 4):
        raise MemoryError("it stays too large")
    torch.manual_seed(0)
    model = kind._from_config(config, attn_implementation="eager").float().eval()
    _amplify(model)
    parts = {}
    for part in model.modules():
        parts.setdefault((type(part), frozenset(_attention_in(part))), part)
    # The whole, then the models in it that its inputs did not reach, and last of all bare layers.
    for part in sorted(parts.values(), key=lambda x: not isinstance(x, PreTrainedModel)):
        if part is model or _attention_in(part) & (findings.wanted - findings.shown):
            _check_part(model, part, findings)
        if findings.failed or not own & (findings.wanted - findings.shown):
            break
    crosses = hasattr(kind.config_class, "add_cross_attention") and not size.crossed
    return not (crosses or own & (findings.wanted - findings.shown))


def _models_in(modules):
    def rank(kind):
        ends = [kind.__name__.endswith(end) for end in _PREFERRED]
        return [*ends, True].index(True), len(kind.__name__)

    kinds = (getattr(module, name) for module in modules for name in module.__all__)
    kinds = [x for x in kinds if inspect.isclass(x) and issubclass(x, PreTrainedModel)]
    return sorted((x for x in kinds if x.forward is not PreTrainedModel.forward), key=rank)


def _check_architecture(name, findings):
    try:
        modules = [importlib.import_module(x) for x in _modelling_files(name)]
    except Exception as error:
        findings.obstacles.append(_describe(error))
        return
    classes = (x for module in modules for x in vars(module).values() if inspect.isclass(x))
    own = (x for x in classes if f".{name}." in x.__module__ and x.__name__ not in UNUSED)
    findings.wanted = set(filter(_calls_interface, own))
    tried = set()
    for kind in _models_in(modules):
        another_head = kind.config_class in tried and not kind.__name__.endswith(_PREFERRED)
        tried.add(kind.config_class)
        for size in configs.SIZES[: 1 if another_head else None]:
            try:
                done = _check_model(kind, size, findings)
            except Exception as error:
                findings.obstacles.append(f"{kind.__name__}: {_describe(error)}")
                continue
            if findings.failed or findings.verdict() == "right":
                return
            if done:
                break


@torch.no_grad()
def check(name, only=None):
    """The findings on one architecture, or `only` one of its models, as JSON can hold them."""
    findings = Findings()
    try:
        if only:
            _check_model(getattr(transformers, only), configs.SIZES[0], findings)
        else:
            _check_architecture(name, findings)
    except OutOfTime:
        findings.obstacles.append("out of time")
    return findings.report()
