"""demo_model.py OUTPUT.gguf: downloads SmolLM2-135M and writes it with Q8_0 weights.

It is for `make llama`. llama.cpp's own converter takes any model, but needs PyTorch.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors import deserialize

MODEL = "HuggingFaceTB/SmolLM2-135M"
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def write_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    numbers = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if x in special else kinds.NORMAL for x in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def read_bf16(stored: dict[str, Any]) -> NDArray[np.float32]:
    bits = np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16
    return bits.view(np.float32).reshape(stored["shape"])


def main(output: str) -> None:
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
    config = json.loads((folder / "config.json").read_text("utf-8"))
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(output, "llama")
    write_settings(writer, config)
    write_vocabulary(writer, folder)
    for name, stored in sorted(deserialize((folder / "model.safetensors").read_bytes())):
        weights, target = read_bf16(stored), str(names.get_name(name, try_suffixes=(".weight",)))
        if "q_proj" in name or "k_proj" in name:
            # Transformers rotates a channel with the one half a head away, and ggml with the next.
            pairs = weights.reshape(-1, 2, half_head, weights.shape[1]).swapaxes(1, 2)
            weights = pairs.reshape(weights.shape)
        if weights.ndim == 1:
            writer.add_tensor(target, weights)
        else:
            writer.add_tensor(target, gguf.quantize(weights, Q8_0), raw_dtype=Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
