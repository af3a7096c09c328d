"""Transformers' continuous batching, and the caches that decoding follows."""

import copy
from collections import defaultdict

import pytest
import torch
import transformers as hf
from tiny_models import make_model

import dynattn
from dynattn.hf import _attention

USUAL = {"num_key_value_heads": 2, "head_dim": 8, "eos_token_id": None, "pad_token_id": 0}
MLA = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
SHARED = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 20,
    "global_head_dim": 8,
    "vocab_size_per_layer_input": 65,
    "hidden_size_per_layer_input": 4,
}
MAMBA = {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 64}
MODELS = {
    "llama": ("LlamaForCausalLM", USUAL),
    "window and softcap": ("Gemma2ForCausalLM", USUAL | {"sliding_window": 20}),
    "sinks": ("GptOssForCausalLM", USUAL | {"sliding_window": 20, "num_local_experts": 4}),
    "latent keys": ("DeepseekV3ForCausalLM", MLA | {"v_head_dim": 8, "num_key_value_heads": 4}),
    "shared keys": ("Gemma4ForCausalLM", USUAL | SHARED),
    "hybrid": ("FalconH1ForCausalLM", USUAL | MAMBA),
}
IDS = torch.randint(5, 60, (3, 1000), generator=torch.Generator().manual_seed(0))
# The last shares its first pages with the first.
PROMPTS = [IDS[0, :90], IDS[1, :3], IDS[2, :41], torch.cat([IDS[0, :50], IDS[1, :9]])]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def calls(monkeypatch):
    """The operands, keywords and output of each call of the library."""
    seen = []

    def spy(*operands, **keywords):
        output = dynattn.attention(*operands, **keywords)
        seen.append(([x.clone() for x in operands], keywords, output))
        return output

    monkeypatch.setattr(_attention, "attention", spy)
    return seen


def build(name):
    kind, config = MODELS[name]
    return make_model(kind, attn_implementation="eager", **config)


def serve(model, prompts, tokens=5, **settings):
    generation = hf.GenerationConfig(max_new_tokens=tokens, do_sample=False, eos_token_id=-1)
    sizes = {"num_blocks": 64, "page_size": 16, "max_batch_tokens": 64, "return_logprobs": True}
    batching = hf.ContinuousBatchingConfig(**sizes | settings)
    results = model.generate_batch([x.tolist() for x in prompts], generation, batching)
    assert [x.error for x in results.values()] == [None] * len(prompts)
    return [(x.generated_tokens, x.logprobs) for x in results.values()]


def assert_equal_to_solo_runs(model, prompts, served):
    for prompt, (tokens, logprobs) in zip(prompts, served, strict=True):
        whole = torch.cat([prompt, torch.tensor(tokens[:-1])])
        best = model(whole[None]).logits[0, -len(tokens) :].log_softmax(-1).max(-1)
        assert tokens == best.indices.tolist()
        assert logprobs == pytest.approx(best.values.tolist(), abs=2e-3)


@pytest.mark.parametrize("name", ["llama", "window and softcap", "sinks", "latent keys"])
def test_each_request_equals_its_solo_run_in_eager_attention(name, calls):
    model = build(name)
    dynattn.enable(model, method="dense")
    served = serve(model, PROMPTS)
    dynattn.disable(model)
    assert_equal_to_solo_runs(model, PROMPTS, served)
    rows = [{x[1] - x[0] for x in given["extents"]} for _, given, _ in calls if given.get("packed")]
    assert any(1 in lengths and len(lengths) > 1 for lengths in rows)  # a step beside a prompt
    assert any("page_table" in given for _, given, _ in calls) == (name != "latent keys")


def test_requests_that_wait_for_pages_and_reuse_them_stay_right():
    model, prompts = build("llama"), [*IDS[:, :60], *IDS[:, 100:160]]
    dynattn.enable(model)
    served = serve(model, prompts, tokens=12, num_blocks=13)
    dynattn.disable(model)
    assert_equal_to_solo_runs(model, prompts, served)


def test_a_sparse_request_gets_the_attention_that_it_would_alone(calls):
    model = build("llama")
    switch = dynattn.enable(model, tolerance=0.2)
    serve(model, [IDS[0], IDS[1, :900]], tokens=3, num_blocks=160, max_batch_tokens=1024)
    assert switch.stats.sparsity > 0
    twins = defaultdict(dynattn.Sequence)  # each sees the calls of one request in one layer
    for (query, keys, values), given, output in (x for x in calls if x[1].get("packed")):
        assert len(set(given["sequences"])) == len(given["extents"])
        requests = zip(given["extents"], given["page_table"], given["sequences"], strict=True)
        for (first, last, _, count), pages, sequence in requests:
            k, v = (x[pages].transpose(0, 1).flatten(1, 2)[None, :, :count] for x in (keys, values))
            solo = {x: given[x] for x in ("is_causal", "alignment", "enable_gqa", "scale")}
            solo |= {"tolerance": 0.2, "sequences": [twins[sequence]], "reports_changes": True}
            alone = dynattn.attention(query[:, :, first:last], k, v, **solo)
            torch.testing.assert_close(output[:, :, first:last], alone, atol=1e-4, rtol=0)


def test_a_disabled_model_batches_as_it_did():
    model = build("llama")
    dynattn.enable(model)
    manager = model.init_continuous_batching(None, hf.ContinuousBatchingConfig(num_blocks=4))
    dynattn.disable(model)
    manager.start()
    manager.add_request([5, 6], max_new_tokens=1)
    assert "left dynattn" in manager.get_result(timeout=60).error
    manager.stop()
    assert_equal_to_solo_runs(model, PROMPTS[:2], serve(model, PROMPTS[:2]))


@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize("name", ["llama", "shared keys", "hybrid"])
def test_every_full_layer_decodes_with_a_summary(name, cache, calls):
    model = build(name)
    keywords = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    keywords |= {"cache_implementation": cache, "num_beams": 2}
    expected = model.generate(IDS[:2, :70], **keywords)
    dynattn.enable(model, tolerance=1e-6)
    found = model.generate(IDS[:2, :70], **keywords)
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-3, rtol=0)
    steps = [given for (q, *_), given, _ in calls if q.shape[2] == 1]
    full = [given["cache"] for given in steps if given.get("window") == (None, None)]
    assert (len(full), len(set(full))) == (4, 1 if name == "shared keys" else 2)
    copied = copy.deepcopy(found.past_key_values)
    assert [*map(type, copied.layers)] == [*map(type, expected.past_key_values.layers)]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("change", ["reset", "crop", "overwrite"])
def test_a_static_cache_never_leaves_a_stale_summary(change, mode, calls):
    model = build("llama")
    for layer in model.model.layers:  # peaked attention, so that a stale estimate misses its keys
        layer.self_attn.scaling *= 8
    dynattn.enable(model, tolerance=0.1, never_dense=True)
    with mode():
        cache = hf.StaticCache(model.config, 1020)
        for part in IDS[:1].split(999, 1):
            model(part, cache=cache)
        if change == "reset":
            cache.reset()
            model(IDS[1:2], cache=cache)
        elif change == "crop":
            cache.crop(-800)
            model(IDS[1:2, :800], cache=cache)
        else:
            cache.layers[0].keys[:, :, 100:900] *= -2
        calls.clear()
        model(IDS[:1, :1], cache=cache)
    assert [given["stats"].path for _, given, _ in calls] == ["sparse"] * 2
    for operands, given, output in calls:
        problem = {x: given[x] for x in ("extents", "enable_gqa", "scale")}
        exact = dynattn.attention(*operands, **problem, method="dense")
        assert (output - exact).norm() < 0.1 * exact.norm()
