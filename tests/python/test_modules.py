"""`enable` on modules that are not Transformers' models."""

import copy
import inspect
import pickle
import threading
import types

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

import dynattn
from dynattn._switching import comparison, interception, sdpa

KEEP_ALL = {"threshold": 0, "never_dense": True}
HARSH = {"method": "topk", "top_k": 2}
CLOSE = {"atol": 2e-4, "rtol": 1e-4}
X = torch.randn(2, 40, 16, generator=torch.Generator().manual_seed(0))
PADDING = torch.arange(40) >= torch.tensor([[40], [25]])


@pytest.fixture(autouse=True)
def seeded_without_gradients(monkeypatch):
    monkeypatch.setattr(comparison, "_LEAST_SECONDS", 0)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def mix(x, **keywords):
    """Outside any module, by a name that no patch of torch would replace."""
    q = x.unflatten(-1, (2, -1)).transpose(1, 2)
    return scaled_dot_product_attention(q, q, q, **keywords).transpose(1, 2).reshape(x.shape)


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x, **keywords):
        return mix(self.linear(x), **keywords)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Mixer(), Mixer()

    def features(self, x, **keywords):
        return self.second(self.first(x, **keywords))

    def forward(self, x, between=None, **keywords):
        if between:
            between()
        return self.features(x, **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"is_causal": True, "scale": 0.7},
        {"attn_mask": ~PADDING[:, None, None]},
        {"attn_mask": X[0, :, :1] * X[1, :, 0]},
        {"attn_mask": torch.finfo(torch.float32).min * PADDING[1, :, None].expand(-1, 40)},
    ],
)
def test_a_module_is_served_and_switches_back(keywords):
    model = Net()
    expected, before = model(X, **keywords), [set(vars(x)) for x in model.modules()]
    switch = dynattn.enable(model, **KEEP_ALL)
    assert "between" in inspect.signature(model.forward).parameters
    for run in (model, model, model.features):
        torch.testing.assert_close(run(X, **keywords), expected, **CLOSE)
    assert {name: x.paths.total() for name, x in switch.layers.items()} == {"first": 3, "second": 3}
    dynattn.disable(model)
    assert [set(vars(x)) for x in model.modules()] == before
    assert torch.equal(model(X, **keywords), expected)


def test_no_other_model_is_touched_even_after_an_interrupt():
    model, other, found = Net(), Net(), []
    expected = other(X)
    dynattn.enable(model, **HARSH)

    def run_other_and_interrupt():
        thread = threading.Thread(target=lambda: found.append(other(X)))
        thread.start()
        thread.join()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model(X, run_other_and_interrupt)
    assert torch.equal(found[0], expected)
    assert torch.equal(other(X), expected)


@pytest.mark.parametrize(
    ("change", "keywords", "reason"),
    [
        (torch.float64, {}, "the tensors are float64"),
        ("meta", {}, "the tensors are on meta"),
        ("cpu", {"dropout_p": 0.5}, "attention dropout is on"),
        ("cpu", {"attn_mask": torch.zeros(40, 40).requires_grad_()}, "the mask needs a gradient"),
    ],
)
def test_a_call_that_we_cannot_serve_is_pytorchs_and_is_counted(change, keywords, reason):
    model, x = Mixer().to(change), X.to(change)
    with torch.enable_grad():
        with torch.random.fork_rng():
            expected = model(x, **keywords)
        switch = dynattn.enable(model, **HARSH)
        torch.testing.assert_close(model(x, **keywords), expected, atol=0, rtol=0)
    assert (switch.fallbacks, switch.layers) == ({reason: 1}, {})
    assert reason in str(switch)


def test_by_default_the_length_chooses_pytorch_or_dense_or_sparse():
    model = Mixer()
    switch = dynattn.enable(model)
    model(X)
    assert switch.fallbacks == {sdpa.TOO_SHORT: 1}
    model(8 * torch.randn(1, 600, 16))
    assert switch.stats.paths == {"dense": 1}
    model(8 * torch.randn(1, 2048, 16))
    assert switch.stats.paths == {"dense": 1, "sparse": 1}


def test_it_says_when_no_call_arrives():
    model = nn.Linear(16, 4)
    assert "no attention call of the model reached" in str(dynattn.compare(model, X))
    dynattn.enable(model)
    with pytest.warns(UserWarning, match="no attention call of Linear reached"):
        model(X)


def test_what_is_no_module_gets_a_next_step():
    with pytest.raises(TypeError, match=r"not SimpleNamespace; pass its \.unet"):
        dynattn.enable(types.SimpleNamespace(unet=Net(), steps=3))
    with pytest.raises(ValueError, match="profile applies only to a Transformers model"):
        dynattn.enable(Net(), profile="profile.json")


def test_gradients_transforms_and_compilation():
    model = Mixer()
    with torch.enable_grad():
        expected = torch.autograd.grad(model(X).square().sum(), model.linear.weight)[0]
        switch = dynattn.enable(model, **KEEP_ALL)
        found = torch.autograd.grad(model(X).square().sum(), model.linear.weight)[0]
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
        torch.func.grad(lambda x: model(x).sum())(X)
    assert (switch.stats.paths.total(), switch.fallbacks.total()) == (1, 1)
    model = Net()
    dynattn.enable(model, **HARSH)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(X), model(X))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_switched_and_independent(duplicate):
    model = Net()
    stock = model(X)
    dynattn.enable(model, **HARSH)
    expected, other = model(X), duplicate(model)
    model.first.linear.weight.zero_()
    assert torch.equal(other(X), expected)
    dynattn.disable(other)
    assert torch.equal(other(X), stock)


def encoder(**keywords):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **keywords)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=not keywords).eval()


CAUSAL = nn.Transformer.generate_square_subsequent_mask(40)
PYTORCHS = {
    "attention": (
        lambda: nn.MultiheadAttention(16, 2, batch_first=True),
        lambda m: m(X, X, X, need_weights=False, key_padding_mask=PADDING)[0],
        1,
    ),
    "cross attention": (
        lambda: nn.MultiheadAttention(16, 2, add_bias_kv=True),
        lambda m: m(query=X[0], key=X[1, :9], value=X[1, :9], need_weights=False)[0],
        1,
    ),
    "layer": (lambda: encoder().layers[0], lambda m: m(X), 1),
    "causal": (lambda: encoder(norm_first=True), lambda m: m(X, CAUSAL, is_causal=True), 2),
    "nested padding": (encoder, lambda m: m(X, src_key_padding_mask=PADDING), 4),
    "both sides": (lambda: nn.Transformer(16, 2, 1, 1, 32, batch_first=True), lambda m: m(X, X), 3),
}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("name", PYTORCHS)
def test_pytorchs_own_layers_leave_their_fused_paths_only_to_gain(name):
    make, run, calls = PYTORCHS[name]
    model = make().eval()
    expected = run(model)
    switch = dynattn.enable(model, **KEEP_ALL)
    torch.testing.assert_close(run(model), expected, **CLOSE)
    assert (switch.stats.paths, switch.fallbacks) == ({"sparse": calls}, {})
    switch = dynattn.enable(model)
    assert torch.equal(run(model), expected)
    assert (switch.layers, [*switch.fallbacks]) == ({}, [sdpa.TOO_SHORT])


def test_a_subclass_of_a_fused_layer_is_served_every_time():
    class Block(nn.TransformerEncoderLayer):
        def forward(self, x):
            return super().forward(x)

    model = nn.Sequential(Block(16, 2, 32, batch_first=True)).eval()
    switch = dynattn.enable(model, **KEEP_ALL)
    model(model(X))
    assert switch.stats.paths == {"sparse": 2}


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_what_the_forward_pass_did(reentrant):
    class Saving(Mixer):
        def forward(self, x):
            return checkpoint(lambda y: self.linear(mix(y)), x, use_reentrant=reentrant)

    def gradient(run):
        x = X.clone().requires_grad_()
        run(x).square().sum().backward()
        return x.grad

    inside, whole = Saving(), Mixer()
    with torch.enable_grad():
        expected = gradient(inside)
        switch = dynattn.enable(inside, **HARSH)
        torch.testing.assert_close(gradient(inside), expected)
        assert switch.fallbacks == {interception._CHECKPOINTED: 1}
        switch = dynattn.enable(whole, **HARSH)
        found = gradient(lambda x: checkpoint(whole, x, use_reentrant=reentrant))
        torch.testing.assert_close(found, gradient(whole))
        assert not switch.fallbacks


def test_weights_come_from_pytorch():
    model = nn.MultiheadAttention(16, 2).eval()
    expected = model(X, X, X)
    switch = dynattn.enable(model, **HARSH)
    torch.testing.assert_close(model(X, X, X), expected)
    assert switch.fallbacks == {interception._NEEDS_WEIGHTS: 1}


def test_compare_takes_a_tuple_and_leaves_the_model_alone():
    model = Net()
    report = dynattn.compare(model, (X, None), **HARSH)
    assert report.outputs["output"].mean_error > 0.01
    assert report.stats.paths == {"sparse": 2}
    assert not any("forward" in vars(x) for x in model.modules())
    assert f"left to PyTorch: 2, as {sdpa.TOO_SHORT}" in str(dynattn.compare(model, X))


def assert_served(model, inputs):
    exact = dynattn.compare(model, inputs, **KEEP_ALL)
    assert exact.stats.paths["sparse"]
    assert not exact.fallbacks
    assert max(x.worst_error for x in exact.outputs.values()) < 1e-3
    harsh = dynattn.compare(model, inputs, **HARSH)
    assert max(x.worst_error for x in harsh.outputs.values()) > 1e-3


def test_timm():
    timm = pytest.importorskip("timm")
    sizes = {"img_size": 64, "embed_dim": 32, "depth": 2, "num_heads": 2}
    assert_served(timm.create_model("vit_tiny_patch16_224", **sizes), torch.randn(1, 3, 64, 64))


def test_diffusers():
    diffusers = pytest.importorskip("diffusers")
    dit = diffusers.DiTTransformer2DModel(2, 8, num_layers=1, sample_size=16)
    assert_served(dit, (torch.randn(1, 4, 16, 16), torch.tensor([5]), torch.tensor([1])))
    flux = diffusers.FluxTransformer2DModel(
        1, 4, None, 1, 1, 16, 2, 8, 8, axes_dims_rope=(4, 4, 8)
    )  # it goes through diffusers' registry, whose default back end calls PyTorch's function
    tokens = torch.randn(1, 36, 4), torch.randn(1, 5, 8), torch.randn(1, 8), torch.tensor([0.5])
    assert_served(flux, (*tokens, torch.rand(36, 3), torch.zeros(5, 3)))


def test_tabpfn_reaches_us_through_its_registry():
    shared = pytest.importorskip("tabpfn.architectures.shared.scaled_dot_product_attention")
    from tabpfn.architectures.shared.attention_backends import recorded_attention_backends

    class Rows(nn.Module):
        def forward(self, x):
            return shared.scaled_dot_product_attention(x, x[:, :, :1], x[:, :, 1:])

    model, other, x = Rows(), Rows(), X.view(2, 40, 2, 8)
    switch = dynattn.enable(model, **KEEP_ALL)
    with recorded_attention_backends() as used:
        torch.testing.assert_close(model(x), other(x), **CLOSE)
    assert [backend and backend.name for backend in used] == ["dynattn", None]
    assert switch.stats.paths == {"sparse": 1}
