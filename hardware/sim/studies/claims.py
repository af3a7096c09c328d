"""The table of docs/papers.md: each claim, our figure, and the reason for a difference."""

# ruff: noqa: RUF001 (the manual writes ratios with a multiplication sign)
from collections.abc import Iterator

from common import load
from published import area_at_28, rtl_watts, watts_at, watts_needed

Row = tuple[str, str, str]


def _pair(gains: list[float]) -> str:
    return " and ".join(f"{gain:.2f}×" for gain in gains)


def score_of(side: dict[str, float]) -> float:
    """In points, from results/adapted.json."""
    return 100 * side["f1" if "f1" in side else "accuracy"]


def _change(name: str) -> str:
    run = load("adapted")[name]
    return f"{score_of(run['after']) - score_of(run['dense']):+.1f}".replace("-", "−")


def _dynax_rule() -> Iterator[Row]:
    results = load("xm")
    long, short = results["long"], results["short"]
    yield (
        "**DynaX:** 91.77% sparsity on long inputs, under 1% loss",
        f"{long['sparsity']:.1%}, at {long['above_dense']:+.2%} perplexity",
        "They use Llama-3-8B and BLOOM. We [tune](commands.md#tuning) each head of a frozen "
        "SmolLM2-135M, with X free from 1 to 64.",
    )
    yield (
        "89.54% on short inputs",
        f"{short['sparsity']:.1%}, at F1 {short['f1']} (dense {short['dense_f1']})",
        "They fine-tune; our DistilBERT is frozen. F1 is uncertain by 1%, and we chose the loss "
        "limit after one test run.",
    )
    yield (
        "The same at the published settings, after fine-tuning",
        f"{load('adapted')['xquad: xm']['after']['sparsity']:.1%}, "
        f"at {_change('xquad: xm')} points of F1",
        "DynaX-S's rule, on DistilBERT [adapted](training.md#adapting-a-model) for 100 steps.",
    )
    pairs = [x for rows in results["against nm"].values() if isinstance(rows, list) for x in rows]
    ratios = [x["xm"]["divergence"] / x["nm"]["divergence"] for x in pairs]
    yield (
        "Variable X beats fixed N:M",
        f"{min(ratios):.0%} to {max(ratios):.0%} of N:M's divergence, at like sparsity",
        "Frozen models, exact scores.",
    )


def _dynax_chip() -> Iterator[Row]:
    equal = load("bert")["gains"]["equal multipliers and accuracy"]
    yield (
        "1.99× and 1.50× the speed of Sanger and SALO2",
        _pair(equal["time"]),
        "We equalise multipliers, clocks and accuracy. How the paper normalised is unknown.",
    )
    yield (
        "5.16× and 4.20× their energy efficiency",
        f"{_pair(equal['energy'])}; on chip, {_pair(equal['on_chip'])}",
        "We build all three from the same parts. Against the baselines' published watts, the claim "
        "needs a DynaX-S of {:.1f} to {:.1f} W at 28 nm, and our RTL draws {:.1f} W. ".format(
            *watts_needed(), watts_at(rtl_watts("s"), 45, 28)
        )
        + "See [other assumptions](simulator.md#dynax-against-sanger-and-salo2).",
    )
    (small, small_arrays), (large, large_arrays) = area_at_28("s"), area_at_28("l")
    yield (
        "1.08 and 6.05 mm² at 28 nm",
        f"{small:.1f} and {large:.1f}; arrays alone, {small_arrays:.1f} and {large_arrays:.1f}",
        "[Scaled from 45 nm](rtl.md#area-clock-and-power). The paper's buffers and number formats "
        "are unknown; ours hold 1,024 and 2,048 keys at 12 bits.",
    )


def _dsa() -> Iterator[Row]:
    found = load("dsa")
    yield (
        "**DSA:** 90 to 95% sparsity at no loss",
        f"At 90%, {_change('sst-2: dsa at 0.1')} points of accuracy "
        f"and {_change('xquad: dsa at 0.1')} of F1; "
        f"at 95%, {_change('sst-2: dsa at 0.05')} and {_change('xquad: dsa at 0.05')}",
        "They train with labels, on long inputs. We [adapt](training.md#adapting-a-model) "
        "DistilBERT for 100 steps without labels, on short ones.",
    )
    yield (
        "A random projection serves",
        f"At 90%, {_change('sst-2: random')} and {_change('xquad: random')} points",
        "The same 100 steps. Our other rows fit the projection.",
    )
    rounded, unrounded = (
        load("adapted")[f"sst-2: {x}"]["after"] for x in ("dsa at 0.1", "unrounded")
    )
    yield (
        "4-bit prediction serves",
        f"Divergence {rounded['kl_divergence']:.3f}, "
        f"and {unrounded['kl_divergence']:.3f} unrounded",
        "The same 100 steps, on SST-2.",
    )
    yield (
        "The predictor finds 85 to 95% of the top keys",
        f"{found['recall']:.1%}",
        f"{found['training']}. Our projection is fitted; theirs is random.",
    )
    yield (
        "Patterns depend on the input",
        f"Divergence {found['own keys at 0.1']['divergence']:.2f} with a text's own top 10%, "
        f"{found['borrowed keys at 0.1']['divergence']:.2f} with another's",
        "They agree.",
    )
    short, long = found["512 tokens at 0.05"], found["4096 tokens at 0.05"]
    yield (
        "Computation falls 2.79 to 4.35×; prediction adds 1.2%",
        f"At 95%: {short['layer_gain']:.2f}× and {short['prediction_share']:.1%} at 512 tokens, "
        f"{long['layer_gain']:.2f}× and {long['prediction_share']:.1%} at 4,096",
        "BERT's wide linear layers stay dense. A 4-bit product counts as 1/64.",
    )
    four, eight = (load("bert")["dsa reads"][rows]["reordered"] for rows in "48")
    yield (
        "Reordering cuts memory accesses up to 2.54×",
        f"{four:.2f}× with 4 rows together, {eight:.2f}× with 8",
        "Their sizes are unknown.",
    )


def claims() -> Iterator[Row]:
    yield "Claim", "Ours", "Why they differ"
    yield from _dynax_rule()
    yield from _dynax_chip()
    yield from _dsa()
