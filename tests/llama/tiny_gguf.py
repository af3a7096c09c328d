"""Random models of a few layers, in which attention is sharp and decides the answer.

In the first layer every query also gives much of its weight to any NEEDLE token, so a back end
that works from a stale copy of even that one key gives a different answer.
"""

import gguf
import numpy as np

WIDTH, HEADS, HEAD_SIZE, CONTEXT, WINDOW = 256, 4, 64, 4096, 700
LATENT, ROTATED = 512, 64  # in deepseek2's keys, of which the values are the first part
# gemma4's last two layers share the first two's keys. lfm2's middle one is a convolution.
LAYERS = {"gemma4": 4, "lfm2": 3}
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
NEEDLE = len(SPECIAL) + len(BYTES)
VOCABULARY = NEEDLE + 128
WORDS = range(NEEDLE + 1, VOCABULARY)


def words(count, seed):
    return np.random.default_rng(seed).choice(WORDS, count).tolist()


def write_vocabulary(writer):
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(SPECIAL + BYTES + [f"▁w{i}" for i in range(NEEDLE, VOCABULARY)])
    writer.add_token_scores([0.0] * VOCABULARY)
    writer.add_token_types(
        [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL]
        + [kinds.BYTE] * len(BYTES)
        + [kinds.NORMAL] * (VOCABULARY - NEEDLE)
    )


def write_settings(writer, architecture, kv_heads):
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(32)
    writer.add_block_count(LAYERS.get(architecture, 2))
    writer.add_head_count(HEADS)
    writer.add_head_count_kv([kv_heads, 0, kv_heads] if architecture == "lfm2" else kv_heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(1e6)
    if architecture in ("gemma2", "gemma4", "gpt-oss"):
        writer.add_sliding_window(WINDOW)
    if architecture == "gemma2":
        writer.add_attn_logit_softcapping(20.0)
    if architecture == "gpt-oss":
        writer.add_expert_count(2)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(32)
    if architecture == "gemma4":
        writer.add_sliding_window_pattern([True, False] * 2)
        writer.add_shared_kv_layers(2)
        writer.add_embedding_length_per_layer_input(0)
        writer.add_key_length_swa(HEAD_SIZE)
        writer.add_value_length_swa(HEAD_SIZE)
    if architecture == "lfm2":
        writer.add_shortconv_l_cache(3)
    if architecture == "deepseek2":
        writer.add_leading_dense_block_count(2)
        writer.add_expert_feed_forward_length(32)
        writer.add_expert_shared_count(0)
        writer.add_expert_weights_scale(1.0)
        writer.add_q_lora_rank(WIDTH)
        writer.add_kv_lora_rank(LATENT)
        writer.add_rope_dimension_count(ROTATED)
        writer.add_key_length(LATENT + ROTATED)
        writer.add_value_length(LATENT)
        writer.add_key_length_mla(128 + ROTATED)
        writer.add_value_length_mla(128)
    if architecture == "bert":
        writer.add_token_type_count(1)
        writer.add_causal_attention(False)


def latent_attention(random):
    return {
        "attn_q_a.weight": random(WIDTH, WIDTH),
        "attn_q_a_norm.weight": np.ones(WIDTH),
        "attn_q_b.weight": random(HEADS * (128 + ROTATED), WIDTH, gain=4),
        "attn_kv_a_mqa.weight": random(LATENT + ROTATED, WIDTH),
        "attn_kv_a_norm.weight": np.ones(LATENT),
        "attn_k_b.weight": random(HEADS, LATENT, 128, gain=0.5),
        "attn_v_b.weight": random(HEADS, 128, LATENT),
        "attn_output.weight": random(WIDTH, HEADS * 128),
    }


def convolution(random):
    return {
        "shortconv.conv.weight": random(WIDTH, 3),
        "shortconv.in_proj.weight": random(3 * WIDTH, WIDTH, gain=0.5),
        "shortconv.out_proj.weight": random(WIDTH, WIDTH),
    }


def layer_tensors(architecture, kv_heads, random, number):
    gain = 2.7 if architecture == "bert" else 2  # an encoder's tolerance is tighter
    q, k = random(WIDTH, WIDTH, gain=gain), random(kv_heads * HEAD_SIZE, WIDTH, gain=gain)
    v = random(kv_heads * HEAD_SIZE, WIDTH)
    q[:, :2] = k[:, :2] = 0
    if number == 0:  # in each head's last channel, which hardly turns with the position
        q[HEAD_SIZE - 1 :: HEAD_SIZE] = k[HEAD_SIZE - 1 :: HEAD_SIZE] = 0
        q[HEAD_SIZE - 1 :: HEAD_SIZE, 0] = 4
        k[HEAD_SIZE - 1 :: HEAD_SIZE, 1] = 1.2
    tensors = {"attn_output.weight": random(WIDTH, WIDTH)}
    if architecture == "bloom":
        tensors |= {"attn_qkv.weight": np.vstack([q, k, v]), "attn_qkv.bias": np.zeros(3 * WIDTH)}
    elif architecture == "deepseek2":
        tensors = latent_attention(random)
    elif (architecture, number) == ("lfm2", 1):
        tensors = convolution(random)
    else:
        tensors |= {"attn_q.weight": q, "attn_k.weight": k, "attn_v.weight": v}
        if architecture in ("gemma4", "lfm2"):  # gemma4 does not scale its scores
            size = np.full(HEAD_SIZE, 0.7 if architecture == "gemma4" else 2)
            tensors |= {"attn_q_norm.weight": size, "attn_k_norm.weight": size}

    if architecture == "gpt-oss":
        tensors["attn_sinks.weight"] = np.linspace(10, 16, HEADS)
        tensors["ffn_gate_inp.weight"], tensors["ffn_gate_inp.bias"] = random(2, WIDTH), np.zeros(2)
        for name, rows, columns in [("gate", 32, WIDTH), ("up", 32, WIDTH), ("down", WIDTH, 32)]:
            tensors[f"ffn_{name}_exps.weight"] = random(2, rows, columns, gain=0.3)
            tensors[f"ffn_{name}_exps.bias"] = np.zeros((2, rows))
    else:
        tensors["ffn_up.weight"] = random(32, WIDTH)
        tensors["ffn_down.weight"] = random(WIDTH, 32, gain=0.3)
    if architecture not in ("gpt-oss", "bloom", "bert"):
        tensors["ffn_gate.weight"] = random(32, WIDTH)
    if architecture in ("bloom", "gpt-oss"):
        tensors["attn_output.bias"] = np.zeros(WIDTH)
    if architecture == "bloom":
        tensors |= {"ffn_up.bias": np.zeros(32), "ffn_down.bias": np.zeros(WIDTH)}
    return tensors


# Each architecture's normalisations: the model's, and a layer's.
NORMS = {
    "llama": (["output_norm"], ["attn_norm", "ffn_norm"]),
    "gemma2": (["output_norm"], ["attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm"]),
    "gemma4": (["output_norm"], ["attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm"]),
    "deepseek2": (["output_norm"], ["attn_norm", "ffn_norm"]),
    "lfm2": (["token_embd_norm"], ["attn_norm", "ffn_norm"]),
    "gpt-oss": (["output_norm"], ["attn_norm", "post_attention_norm"]),
    "bloom": (["token_embd_norm", "output_norm"], ["attn_norm", "ffn_norm"]),
    "bert": (["token_embd_norm"], ["attn_output_norm", "layer_output_norm"]),
}


def write_model(path, architecture, seed):
    generator = np.random.default_rng(seed)

    def random(*shape, gain=1.0):
        return gain * generator.standard_normal(shape) / np.sqrt(shape[-1])

    has_biases = architecture in ("bloom", "bert")
    kv_heads = HEADS if has_biases else 1 if architecture == "deepseek2" else 2
    embeddings = random(VOCABULARY, WIDTH, gain=1 if "gemma" in architecture else 16)
    unit = embeddings.std()
    embeddings[:, :2] = 3 * unit, 0  # a channel that all tokens share, and the needle's own
    embeddings[NEEDLE, 1] = 12 * unit
    if "gemma" in architecture:  # its outputs too; no answer may be a piece of a character
        embeddings[:NEEDLE] = 0
    tensors = {"token_embd.weight": embeddings}
    if architecture not in ("gemma2", "gemma4", "bert"):
        tensors["output.weight"] = random(VOCABULARY, WIDTH, gain=2)
        tensors["output.weight"][: NEEDLE + 1] = 0
    if architecture == "bert":
        tensors["position_embd.weight"] = random(CONTEXT, WIDTH, gain=8)
    if architecture == "gemma4":
        tensors["rope_freqs.weight"] = np.ones(HEAD_SIZE // 2)

    norms = list(NORMS[architecture][0])
    for i in range(LAYERS.get(architecture, 2)):
        layer = layer_tensors(architecture, kv_heads, random, i)
        tensors |= {f"blk.{i}.{name}": tensor for name, tensor in layer.items()}
        norms += [f"blk.{i}.{name}" for name in NORMS[architecture][1]]
    tensors |= {f"{name}.weight": np.ones(WIDTH) for name in norms}
    tensors |= {f"{name}.bias": np.zeros(WIDTH) for name in norms if has_biases}

    writer = gguf.GGUFWriter(path, architecture)
    write_settings(writer, architecture, kv_heads)
    write_vocabulary(writer)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
