"""Small random models with a word-level tokenizer, saved as a user's folder would be."""

import random

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = [f"w{number}" for number in range(60)]
SIZES = {
    "vocab_size": 65,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "initializer_range": 0.3,  # large enough for attention to be far from flat
}


def words(count, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def make_tokenizer():
    special = {
        f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")
    }
    vocabulary = {token: index for index, token in enumerate([*special.values(), *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B [SEP]",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def make_model(name, seed=0, **config):
    torch.manual_seed(seed)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**SIZES | config)).eval()


def save_model(folder, name, seed=0, **config):
    model = make_model(name, seed, **config)
    model.save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return model
