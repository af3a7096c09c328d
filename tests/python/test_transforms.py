"""Every PyTorch tracer and transform gives the right result, or is refused."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

import dynattn

X, Y = torch.randn(2, 2, 2, 12, 8, generator=torch.Generator().manual_seed(0))
PATTERN = dynattn.Pattern.from_mask(torch.ones(2, 2, 12, 12, dtype=torch.bool))


def ours(x):
    return dynattn.attention(x, x * 2, x + 1, is_causal=True, method="dense")


def theirs(x):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return scaled_dot_product_attention(x, x * 2, x + 1, is_causal=True)


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def loss(f):
    return lambda x: f(x).square().sum()


def gradient(f, **keywords):
    x = Y.clone().requires_grad_()
    return x, torch.autograd.grad(loss(f)(x), x, **keywords)[0]


def tangent(f):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(X, Y))).tangent


def tangent_of_gradient(f):
    x = X.clone().requires_grad_()
    output = f(x)
    return tangent(lambda dual: torch.autograd.grad(output, x, dual)[0])


def second_derivative(f):
    x, first = gradient(f, create_graph=True)
    return torch.autograd.grad(first.square().sum(), x)[0]


RIGHT = {
    "make_fx": lambda f: make_fx(f)(X)(Y),
    "make_fx, fake": lambda f: make_fx(f, tracing_mode="fake")(X)(Y),
    "make_fx, symbolic": lambda f: make_fx(f, tracing_mode="symbolic")(X)(Y),
    "make_fx, before dispatch": lambda f: make_fx(f, pre_dispatch=True)(X)(Y),
    "export": lambda f: torch.export.export(Wrapped(f), (X,)).module()(Y),
    "vmap": lambda f: torch.vmap(f, in_dims=1)(Y),
    "functionalize": lambda f: torch.func.functionalize(f)(Y),
    "checkpoint": lambda f: gradient(lambda x: checkpoint(f, x, use_reentrant=False))[1],
    "gradient of vmap": lambda f: gradient(torch.vmap(f))[1],
    "batched gradients": lambda f: torch.autograd.functional.jacobian(
        lambda x: f(x)[0, 0, -1], Y, vectorize=True
    ),
}
REFUSED = {
    "grad": lambda f: torch.func.grad(loss(f))(Y),
    "grad of vmap": lambda f: torch.func.grad(loss(torch.vmap(f)))(Y),
    "jacrev": lambda f: torch.func.jacrev(f)(Y),
    "dual tensors": tangent,
    "dual tensors in a traced graph": lambda f: tangent(make_fx(f)(X)),
    "a dual gradient": tangent_of_gradient,
    "jvp": lambda f: torch.func.jvp(f, (X,), (Y,)),
    "jvp of vmap": lambda f: torch.func.jvp(torch.vmap(f), (X,), (Y,)),
    "linearize": lambda f: torch.func.linearize(f, X),
    "hessian": lambda f: torch.func.hessian(loss(f))(X[:1, :1, :2]),
    "second derivative": second_derivative,
}


@pytest.mark.parametrize("name", RIGHT)
def test_these_equal_pytorchs_attention(name):
    torch.testing.assert_close(RIGHT[name](ours), RIGHT[name](theirs), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_these_are_refused(name):
    with pytest.raises(NotImplementedError, match="dynattn"):
        REFUSED[name](ours)


def test_a_tangent_on_a_bias_is_refused_and_none_at_all_is_served():
    with pytest.raises(NotImplementedError, match="forward-mode"):
        tangent(lambda dual: dynattn.attention(X, X, X, bias=dual[..., :1]))
    with forward_ad.dual_level():
        torch.testing.assert_close(ours(X), theirs(X))


@pytest.mark.parametrize("transform", [tangent, RIGHT["make_fx"], RIGHT["vmap"]])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: dynattn.predict(x, x),
        lambda x: dynattn.execute(x, x, x, PATTERN),
        lambda x: dynattn.attention(x, x, x, return_lse=True)[0],
    ],
)
def test_what_has_no_operator_is_refused(transform, function):
    with pytest.raises(NotImplementedError, match=r"traced or transformed|forward-mode"):
        transform(function)
