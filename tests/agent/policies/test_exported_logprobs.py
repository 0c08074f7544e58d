"""What a trainer reads must be what the model sampled from."""

import json

import pytest

from workings import Agent
from workings.runs import agenerate, export

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def python(code: str) -> str:
    """Stands in for an interpreter, and runs nothing."""
    return "42 <|im_end|> 🌋"


@pytest.mark.model
async def test_one_forward_pass_gives_the_exported_logprobs(tmp_path):
    torch = pytest.importorskip("torch")
    from transformers import AutoModelForCausalLM

    temperature = 0.7
    tasks = [{"question": "A box holds 6 pens. How many pens are in 7 boxes?", "answer": "42"}]
    async with Agent(MODEL, tools=[python], max_steps=2, max_turn_tokens=40, temperature=temperature) as agent:
        run = await agenerate(agent, tasks, tmp_path / "run", n=3)
    export(run, "grpo", tmp_path / "rows.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    multi_turn = [row for row in rows if "".join(map(str, row["loss_mask"])).count("01") > 1]
    assert multi_turn

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for row in multi_turn:
        ids, mask = torch.tensor(row["input_ids"]), torch.tensor(row["loss_mask"][1:], dtype=torch.bool)
        with torch.inference_mode():
            logits = model(ids[None]).logits[0, :-1][mask]
        expected = (logits / temperature).log_softmax(-1).gather(1, ids[1:][mask, None])[:, 0]
        torch.testing.assert_close(torch.tensor(row["logprobs"][1:])[mask], expected, atol=2e-3, rtol=0)
