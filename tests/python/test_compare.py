"""`dynattn.compare`."""

import pytest
import torch
import transformers
from tiny_models import make_model

import dynattn
import dynattn.hf
from dynattn._switching import comparison as _compare

HARSH = {"method": "topk", "top_k": 4}
IDS = torch.randint(5, 65, (2, 50), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def one_round(monkeypatch):
    monkeypatch.setattr(_compare, "_LEAST_SECONDS", 0)


@torch.no_grad()
def test_the_figures_are_those_of_the_unpadded_tokens():
    model, real = make_model("LlamaForCausalLM"), torch.arange(50) >= torch.tensor([[0], [20]])
    inputs = {"input_ids": IDS, "attention_mask": real.long(), "output_hidden_states": True}
    report = dynattn.compare(model, inputs, **HARSH)
    dense = model(**inputs).logits[real]
    switch = dynattn.enable(model, **HARSH)
    sparse = model(**inputs).logits[real]
    errors = (sparse - dense).norm(dim=1) / dense.norm(dim=1)
    cosines = torch.cosine_similarity(dense, sparse)
    expected = [*map(float, (errors.mean(), errors.max(), cosines.mean(), cosines.min()))]
    assert [*vars(report.outputs["logits"]).values()] == pytest.approx(expected, abs=1e-5)
    assert [*report.outputs] == ["logits", *(f"hidden_states.{layer}" for layer in range(3))]
    assert report.outputs["hidden_states.0"].worst_error == 0
    assert report.stats.kept == switch.stats.kept
    first, _, logits, *_ = str(report).splitlines()
    assert f"{report.speedup:.2f}x the speed, at {switch.stats.sparsity:.1%} sparsity" in first
    assert logits.split()[:3] == ["logits", f"{errors.mean():.2%}", f"{errors.max():.2%}"]


def state_of(model):
    return [
        (type(x), x.training, set(vars(x)), len(x._forward_hooks) + len(x._forward_pre_hooks))
        for x in model.modules()
    ], (id(model.config), model.config._attn_implementation)


@pytest.mark.parametrize("name", ["BertModel", "BloomModel", "LlamaModel"])
@pytest.mark.parametrize("start", ["stock", "enabled", "by name"])
def test_the_model_is_left_as_it_was_and_dense_means_stock(name, start):
    expected = dynattn.compare(make_model(name), IDS, **HARSH).outputs
    model = make_model(name, **{"attn_implementation": "dynattn"} if start == "by name" else {})
    switch = dynattn.enable(model, **HARSH) if start == "enabled" else None
    before = state_of(model.train())
    assert dynattn.compare(model, IDS, **({} if switch else HARSH)).outputs == expected
    assert expected["last_hidden_state"].worst_cosine < 0.999
    dynattn.compare(model, IDS, method="tile")
    with pytest.raises(IndexError):
        dynattn.compare(model, IDS + 1000)
    assert state_of(model) == before
    assert not switch or not switch.layers


def test_it_says_when_nothing_ran_sparse():
    report = dynattn.compare(make_model("BertModel"), IDS, method="dense")
    assert report.outputs["pooler_output"].worst_error < 1e-4
    assert "Every call ran dense" in str(report)


def test_equal_zeros_and_infinities_are_no_difference():
    rows = torch.tensor([[0, 0.0], [-torch.inf, 1]])
    assert [*vars(_compare._difference(rows, rows)).values()] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("inputs", "keywords", "message"),
    [
        ("some text", {}, "inputs must be a tensor"),
        ({"input_ids": IDS, "cache": transformers.DynamicCache()}, {}, "key cache"),
        (IDS, {"rounds": 0}, "rounds"),
        (IDS, {"colour": 1}, "colour"),
    ],
)
def test_mistakes_are_named(inputs, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dynattn.compare(make_model("LlamaModel"), inputs, **keywords)
