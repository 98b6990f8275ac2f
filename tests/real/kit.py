"""Tiny models with random weights."""

from contextlib import aclosing, asynccontextmanager

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from prober_providers.backend import ModelSpec
from prober_providers.registry import open_model

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
_MERGES = [("Ġ", "a"), ("a", "b"), ("1", "2")]
_PIECES = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, _MERGES)]
_FAMILIES = {
    "llama": {"intermediate_size": 64},
    "gpt2": {},
    "mistral": {"intermediate_size": 64, "num_key_value_heads": 1, "sliding_window": 6},
    "bloom": {},
    "mamba": {},
    "lfm2": {"intermediate_size": 64, "num_key_value_heads": 1, "layer_types": ["conv", "full_attention"]},
}
FAMILIES = list(_FAMILIES)


def tiny_tokenizer(template=TEMPLATE):
    core = Tokenizer(models.BPE({piece: at for at, piece in enumerate(_PIECES)}, _MERGES))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=template)


def tiny_model(family="llama", seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 1024}
    tokens = {"vocab_size": len(_PIECES), "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(family, initializer_range=0.3, **sizes, **tokens, **_FAMILIES[family])
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def opened(model, **settings):
    named = model if hasattr(model, "generate") else ModelSpec(name=f"hf/{model}", **settings)
    return open_model(named, http=None, environ={})


@asynccontextmanager
async def asking(model, **settings):
    async with aclosing(opened(model, **settings)) as backend:
        await backend.start()

        async def ask(request):
            return (await backend.attempt(request)).reply

        yield ask
