"""Groups of rewarded rollouts with exact tokens, written as GRPO data. If it is stopped, run it again to resume.

With no WORKINGS_BASE_URL it starts vLLM itself, which needs a GPU and the `vllm` extra.
"""

import os
from pathlib import Path

from workings import Agent
from workings.policies import connect
from workings.runs import export, figures, generate
from workings.tools import python

model = connect(os.getenv("WORKINGS_MODEL", "Qwen/Qwen3-8B"), base_url=os.getenv("WORKINGS_BASE_URL"), engine="vllm")
with Agent(model, tools=[python()], max_steps=4) as agent:
    run = generate(agent, Path(__file__).parent / "word_problems.jsonl", "out/batch", n=4)

summary = figures(run)
print(f"{summary['tasks']} tasks, accuracy {summary['accuracy']:.0%}, exact tokens: {summary['token_exact']}")
export(run, "grpo", "out/grpo.parquet")
