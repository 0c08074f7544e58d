import pytest
import torch
from trl.trainer.utils import add_fused_lm_head

from support.tiny_models import tiny_model
from workings.training.sharing import share_prefixes

PROMPT = [5, 6, 7, 8, 9]
# Padding on either side, a row twice, rows that part in the prompt and in the reply, and one that shares nothing.
ROWS = [
    (0, PROMPT, [10, 11, 12]),
    (2, PROMPT, [10, 11, 12]),
    (1, PROMPT, [10, 13]),
    (0, [*PROMPT[:3], 20], [10, 11, 12, 14]),
    (3, [30], [31]),
]


def padded(left, values, pad):
    return ([pad] * left + values + [pad] * 10)[:10]


def run(kind, shared, **config):
    model, computed = tiny_model(kind, **config), []
    add_fused_lm_head(model, outputs=("log_probs", "entropy"))
    if shared:
        share_prefixes(model)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: computed.append(inputs[0].numel()))
    ids = torch.tensor([padded(left, prompt + reply, 0) for left, prompt, reply in ROWS])
    labels = torch.tensor([padded(left, [-100] * len(prompt) + reply, -100) for left, prompt, reply in ROWS])
    output = model(input_ids=ids, attention_mask=(ids > 0).long(), labels=labels, fused_lm_head=True)
    (output.log_probs * torch.arange(-2.0, 3.0)[:, None]).sum().backward()
    return computed[0], [output.log_probs, output.entropy, output.label_mask, *(w.grad for w in model.parameters())]


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3"])
def test_shared_prefixes_give_the_plain_batchs_logprobs_and_gradients(kind):
    (plain_tokens, plain), (tokens, shared) = run(kind, False), run(kind, True)
    assert tokens < plain_tokens / 2
    torch.testing.assert_close(shared, plain, atol=1e-3, rtol=1e-3)


def test_a_model_with_a_sliding_window_is_left_alone():
    assert run("qwen2", True, use_sliding_window=True, sliding_window=3, max_window_layers=0)[0] == 50
