"""Tiny random language models, and the plain forward pass that an engine's logprobs must agree with."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SHAPE = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "initializer_range": 0.15,  # Large enough that a token in the wrong place changes the logprobs.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}


def tiny_model(kind="llama", **config):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE | config)).eval()


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def save(model, folder):
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


@torch.no_grad()
def next_logits(model, prompt, ids):
    """A row for each of `ids`, from one pass over the whole sequence."""
    tokens = torch.tensor([[*prompt, *ids]], device=model.device)
    return model(tokens, use_cache=False).logits[0, len(prompt) - 1 : -1].float().cpu()


def logprob_error(model, prompt, generation):
    expected = next_logits(model, prompt, generation.ids).log_softmax(-1)[range(len(generation.ids)), generation.ids]
    return (expected - torch.tensor(generation.logprobs)).abs().max().item()
