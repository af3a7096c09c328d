"""The adapter, on small random models, against eager attention."""

import copy
import io

import pytest
import torch
import transformers as hf

import dynattn
import dynattn.hf
from dynattn.hf import _attention, _caches

KEEP_ALL = {"threshold": 0, "never_dense": True}
SMALL = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "initializer_range": 0.3,
    "pad_token_id": 0,
}
DECODER = SMALL | {"num_key_value_heads": 2, "head_dim": 8, "eos_token_id": None}
DECODERS = {
    "llama": lambda: hf.LlamaConfig(**DECODER),
    "window": lambda: hf.MistralConfig(**DECODER, sliding_window=20),
    "softcap": lambda: hf.Gemma2Config(**DECODER, sliding_window=20, attn_logit_softcapping=0.3),
    "sinks": lambda: hf.GptOssConfig(**DECODER, sliding_window=20, num_local_experts=4),
}
ENCODERS = {
    "bert": lambda: hf.BertConfig(**SMALL),
    "modernbert": lambda: hf.ModernBertConfig(**SMALL, local_attention=16),
}


def build(config, auto=hf.AutoModelForCausalLM, implementation="eager"):
    torch.manual_seed(0)
    return auto.from_config(config, attn_implementation=implementation).eval()


def batch(padding, length=150):
    ids = torch.randint(1, 100, (3, length), generator=torch.Generator().manual_seed(0))
    mask = torch.ones_like(ids)
    for item, gap in enumerate(
        {
            "left": [slice(0, 9), slice(0, 70)],
            "right": [slice(-9, None), slice(-70, None)],
            "holes": [slice(5, 9)],
            "none": [],
        }[padding]
    ):
        mask[item, gap] = 0
    return {"input_ids": ids, "attention_mask": mask}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("padding", ["none", "left", "right", "holes"])
@pytest.mark.parametrize("name", [*DECODERS, *ENCODERS])
def test_equals_eager_at_full_density(name, padding):
    model = build((DECODERS | ENCODERS)[name](), hf.AutoModel)
    inputs = batch(padding)
    expected = model(**inputs).last_hidden_state
    switch = dynattn.enable(model, **KEEP_ALL)
    output = model(**inputs).last_hidden_state
    # Eager attention gives a row that sees no key the mean of all values; ours gives zeros.
    everywhere = name == "bert" or (name == "llama" and padding != "left")
    compared = inputs["attention_mask"].bool() | everywhere
    torch.testing.assert_close(output[compared], expected[compared], atol=3e-4, rtol=0)
    assert switch.stats.paths["sparse"] == len(switch.layers) == 2


@pytest.mark.parametrize("name", ["llama", "window"])
@pytest.mark.parametrize(
    "keywords", [{}, {"num_beams": 3}, {"cache_implementation": "static"}, {"use_cache": False}]
)
def test_generate_equals_eager_at_full_density(name, keywords):
    model = build(DECODERS[name]())
    keywords = keywords | batch("left", 90) | {"max_new_tokens": 6}
    expected = model.generate(**keywords)
    dynattn.enable(model, **KEEP_ALL)
    assert torch.equal(model.generate(**keywords), expected)


@pytest.mark.parametrize("options", [{}, {"method": "xm", "predictor": "exact"}])
def test_generates_from_a_five_token_prompt(options):
    model = build(DECODERS["llama"]())
    prompt = torch.tensor([[5, 6, 7, 8, 9]])
    expected = model.generate(prompt, max_new_tokens=3)
    dynattn.enable(model, **options)
    assert torch.equal(model.generate(prompt, max_new_tokens=3), expected)


def test_packed_sequences_stay_apart():
    model = build(DECODERS["llama"]())
    inputs = {"input_ids": batch("none")["input_ids"], "use_cache": False}
    inputs["position_ids"] = (torch.arange(150) % 50)[None]
    expected = model(**inputs).logits
    dynattn.enable(model, **KEEP_ALL)
    torch.testing.assert_close(model(**inputs).logits, expected, atol=3e-4, rtol=0)


def test_a_padded_item_selects_as_it_would_alone():
    model = build(DECODERS["llama"]())
    inputs = batch("left", 700)
    inputs["position_ids"] = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
    switch = dynattn.enable(model, threshold=1)
    alone = model(inputs["input_ids"][1:2, 70:]).logits
    assert switch.stats.density < 0.9
    difference = (model(**inputs).logits[1:2, 70:] - alone).abs().amax(-1)
    assert (difference < 1e-3).float().mean() > 0.9  # rounding may tip a near tie


def test_common_masks_are_never_built(monkeypatch):
    model = build(DECODERS["softcap"]())
    monkeypatch.setattr(hf.masking_utils, "sdpa_mask", lambda *_, **__: pytest.fail("built"))
    switch = dynattn.enable(model)
    model.generate(**batch("left"), max_new_tokens=2)
    assert switch.stats.paths.total() == 4


@pytest.mark.parametrize("change", ["reorder", "crop", "select", "copy"])
def test_the_summary_follows_the_models_cache(change):
    model = build(DECODERS["llama"]())
    ids = batch("none", 1100)["input_ids"]
    for layer in model.model.layers:  # peaked attention, so that a stale estimate misses its keys
        layer.self_attn.scaling *= 8
    switch = dynattn.enable(model, tolerance=0.05, never_dense=True)
    cache = model(ids[:, :-1]).past_key_values
    model(ids[:, -1:], cache=cache)
    if change == "reorder":
        cache.reorder_cache(torch.tensor([2, 0, 0]))
    elif change == "crop":
        cache.crop(-400)
        model(ids[:, :400], cache=cache)
    elif change == "select":
        cache.batch_select_indices(torch.tensor([1, 2, 0]))
    else:
        cache = copy.deepcopy(cache)
    fresh = hf.DynamicCache([(layer.keys.clone(), layer.values.clone()) for layer in cache.layers])
    switch.layers.clear()
    output = model(ids[:, :1], cache=cache).logits
    assert switch.stats.paths == {"sparse": 2}
    dynattn.disable(model)
    expected = model(ids[:, :1], cache=fresh).logits
    assert (output - expected).norm() < 0.05 * expected.norm()


@pytest.fixture
def made_caches(monkeypatch):
    made = []
    monkeypatch.setattr(_caches, "Cache", lambda: made.append(dynattn.Cache()) or made[-1])
    return made


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("keywords", [{}, {"num_beams": 3}, {"prompt_lookup_num_tokens": 3}])
def test_decoding_keeps_one_summary_a_layer(monkeypatch, made_caches, by_name, keywords):
    model = build(DECODERS["llama"](), implementation="dynattn" if by_name else "sdpa")
    if not by_name:
        dynattn.enable(model)
    used = []

    def spy(*operands, cache=None, **options):
        used.append(cache)
        return dynattn.attention(*operands, cache=cache, **options)

    monkeypatch.setattr(_attention, "attention", spy)
    model.generate(batch("none", 300)["input_ids"][:1], max_new_tokens=8, **keywords)
    assert len(made_caches) == 2
    assert len(used) > 6
    assert used == [None, None] + made_caches * (len(used) // 2 - 1)


def test_a_prompt_alone_makes_no_cache(made_caches):
    for config in (DECODERS["llama"](), ENCODERS["bert"]()):
        model = build(config, hf.AutoModel, "dynattn")
        for _ in range(2):
            model(**batch("none"))
    assert not made_caches


def test_keys_and_caches_can_be_saved_after_decoding():
    model = build(DECODERS["llama"](), implementation="dynattn")
    result = model.generate(**batch("none"), max_new_tokens=3, return_dict_in_generate=True)
    layer, file = result.past_key_values.layers[0], io.BytesIO()
    torch.save(layer.keys, file)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), layer.keys)
    torch.save(result.past_key_values, file)
    assert b"dynattn" not in file.getvalue()


def test_models_that_share_a_configuration_do_not_interfere():
    config, inputs = DECODERS["llama"](), batch("none")
    first, second = hf.LlamaForCausalLM(config), hf.LlamaForCausalLM(config)
    expected = second(**inputs).logits
    switch = dynattn.enable(first, method="xm")
    assert (config._attn_implementation, second.config) == ("sdpa", config)
    assert torch.equal(second(**inputs).logits, expected)
    dynattn.disable(second)
    first(**inputs)
    assert switch.stats.paths == {"sparse": 2}
    first.config.use_cache = False
    dynattn.disable(first)
    assert first.config is config
    assert not config.use_cache


def test_watch_shows_each_call_and_leaves_the_model_as_it_was():
    model, inputs, calls = build(DECODERS["llama"]()), batch("none"), []
    switch = dynattn.enable(model, method="xm")
    expected = model(**inputs).logits

    def replay(call):
        calls.append(call)
        return dynattn.attention(call.query, call.key, call.value, **call.problem, method="xm")

    with dynattn.hf.watch(model, replay, method="nm"):
        assert torch.equal(model(**inputs).logits, expected)
    assert [call.layer for call in calls] == [*switch.layers]
    assert (calls[0].key.shape, calls[0].options) == ((3, 2, 150, 8), {"method": "nm"})
    with pytest.raises(TypeError, match="tensor of shape"), dynattn.hf.watch(model, lambda _: 1):
        model(**inputs)
    assert torch.equal(model(**inputs).logits, expected)
    assert (len(calls), switch.stats.paths) == (2, {"sparse": 4})
    dynattn.disable(model)
    assert model.config._attn_implementation == "eager"


def test_loading_by_name_and_switching_back():
    inputs = batch("left")
    model = build(DECODERS["llama"](), implementation="sdpa")
    expected = model(**inputs).logits
    dynattn.enable(model)
    switch = dynattn.enable(model, method="xm")
    assert not torch.allclose(model(**inputs).logits, expected, atol=1e-3)
    dynattn.disable(model)
    assert torch.equal(model(**inputs).logits, expected)
    assert switch.stats.paths == {"sparse": 2}

    loaded = build(DECODERS["llama"](), implementation="dynattn")
    torch.testing.assert_close(loaded(**inputs).logits, expected, atol=3e-4, rtol=0)
    dynattn.disable(loaded)
    assert loaded.config._attn_implementation == "sdpa"


def test_bad_options_leave_the_model_as_it_was():
    model = build(DECODERS["llama"]())
    with pytest.raises(ValueError, match="threshold"):
        dynattn.enable(model, threshold=-1)
    with pytest.raises(TypeError, match="is_causal"):
        dynattn.enable(model, is_causal=True)
    assert model.config._attn_implementation == "eager"
    with pytest.raises(TypeError, match=r"torch\.nn\.Module, not str"):
        dynattn.enable("gpt2")


def test_dropout_and_attention_weights_are_refused():
    model = build(hf.LlamaConfig(**DECODER, attention_dropout=0.1))
    dynattn.enable(model)
    with pytest.raises(NotImplementedError, match="output_attentions"):
        model(**batch("none"), output_attentions=True)
    with pytest.raises(NotImplementedError, match="dropout"):
        model.train()(**batch("none"))


def test_an_unknown_keyword_is_refused_by_name():
    model, inputs = build(DECODERS["llama"]()), batch("none", 20)
    dynattn.enable(model)
    with pytest.raises(NotImplementedError, match=r"LlamaAttention.*unknown keyword temperature"):
        model(**inputs, temperature=2.0)
    with pytest.raises(NotImplementedError, match="chooses its own keys, by indices"):
        model(**inputs, indices=torch.zeros(3, 20, 4, dtype=torch.long))
    idle = {"token_type_ids": inputs["attention_mask"], "output_attentions": False, "unset": None}
    assert torch.equal(model(**inputs, **idle).logits, model(**inputs).logits)


@pytest.mark.parametrize("packed", [False, True])
def test_a_model_that_changes_its_mask_is_obeyed(packed):
    def hide_keys(module, arguments, keywords):
        keywords["attention_mask"][..., 3:9] = torch.finfo(torch.float32).min

    model = build(DECODERS["llama"]())
    inputs = {"input_ids": batch("none")["input_ids"], "use_cache": False}
    inputs |= {"position_ids": (torch.arange(150) % 50)[None]} if packed else {}
    model.model.layers[1].register_forward_pre_hook(hide_keys, with_kwargs=True)
    expected = model(**inputs).logits
    dynattn.enable(model, **KEEP_ALL)
    torch.testing.assert_close(model(**inputs).logits, expected, atol=3e-4, rtol=0)


def test_a_switch_prints_its_options_and_totals():
    model = build(DECODERS["llama"]())
    switch = dynattn.enable(model, method="nm")
    assert str(switch) == "dynattn with method=nm; no call counted yet"
    model(**batch("none"))
    assert str(switch) == f"dynattn with method=nm; 2 layers: {switch.stats}"


def test_a_decoder_that_is_given_no_mask_stays_causal():
    model, ids = build(hf.Qwen2Config(**DECODER)), batch("none")["input_ids"]
    expected = model(ids).logits
    dynattn.enable(model, **KEEP_ALL)
    found = model(ids, attention_mask={"full_attention": None}).logits
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)
