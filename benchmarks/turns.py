"""Client CPU for each turn of a token-exact episode, beside re-rendering the whole chat with transformers.

The engine is simulated: it returns a prepared tool call at once, so only the client's work is timed. Every question
and tool result is different. Both sides build the prompt and decode the reply; only ours also parses its calls.
"""

import asyncio
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from benchmarks.tables import table
from workings.policies.base import EngineInfo, Generation, Request, Sampling, TokenRequest
from workings.policies.exact import ExactPolicy
from workings.policies.formats.base import Call
from workings.tools.base import Observation, ToolSpec
from workings.trace import Step

VOCABULARY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = ("qwen2_5", "qwen3", "qwen3_coder", "smollm2")
TOOLS = (ToolSpec("python", "Run Python.", {"type": "object", "properties": {"code": {"type": "string"}}}),)
CALL = Call("python", {"code": "rows = load('sales.csv')\nprint(rows.groupby('region').total.sum())"})
REPEATS = 9


class InstantEngine:
    def __init__(self, folder: Path) -> None:
        self.model = str(folder)
        self.reply = Generation((), None, "stop")

    async def generate(self, request: TokenRequest) -> Generation:
        return self.reply

    async def describe(self, sampling: Sampling) -> EngineInfo:
        return EngineInfo(self.model, "simulated", "none", None)

    async def aclose(self) -> None:
        pass


def fresh_texts() -> Iterator[str]:
    for serial in itertools.count():
        yield "\n".join(f"region {serial}-{row} sold {serial * 37 + row} units this week" for row in range(8))


async def episode(
    policy: ExactPolicy, peer: Any, turns: int, texts: Iterator[str]
) -> list[tuple[float, float, int, int]]:
    """For each turn: our seconds, the peer's seconds, the new prompt tokens and all prompt tokens."""
    format = (await policy.template()).format
    step, rows = Step.root([{"role": "user", "content": next(texts)}], TOOLS), []
    for _ in range(turns):
        started = time.process_time()
        turn = await policy.sample(Request(step, Sampling(), 0))
        ours = time.process_time() - started
        assert turn.tokens and turn.calls
        messages = format.present(step.messages(), TOOLS) if format.name == "code_fence" else step.messages()
        started = time.process_time()
        peer.apply_chat_template(messages, tools=[tool.as_openai() for tool in TOOLS], add_generation_prompt=True)
        peer.decode(turn.tokens.sampled)
        rows.append((ours, time.process_time() - started, len(turn.tokens.prompt), turn.input_tokens))
        step = step.child(0, turn=turn, observations=(Observation(next(texts)),))
    return rows


async def measure(name: str, folder: Path) -> list[list[object]]:
    peer = AutoTokenizer.from_pretrained(VOCABULARY, model_max_length=10**6)
    peer.chat_template = Path(str(distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja"))).read_text()
    peer.save_pretrained(folder)
    engine, texts = InstantEngine(folder), fresh_texts()
    policy = ExactPolicy(engine)
    template = await policy.template()
    ids = template.tokenizer.encode(template.format.write([CALL], TOOLS) + peer.eos_token)
    engine.reply = Generation(ids, (-1.0,) * len(ids), "stop")
    rows: list[list[object]] = []
    for turns in (4, 40):
        runs = [await episode(policy, peer, turns, texts) for _ in range(REPEATS)]
        ours, theirs = (statistics.median(sum(turn[side] for turn in run) for run in runs) for side in (0, 1))
        last = statistics.median(run[-1][0] for run in runs)
        tokens = f"{runs[-1][-1][2]} of {runs[-1][-1][3]}"
        milliseconds = [f"{seconds * 1000:.2f}" for seconds in (last, ours, theirs)]
        rows.append([name, turns, tokens, *milliseconds, f"{theirs / ours:.1f}x"])
    return rows


async def main() -> None:
    rows = []
    for name in TEMPLATES:
        with tempfile.TemporaryDirectory() as folder:
            rows += await measure(name, Path(folder))
    header = ["Template", "Turns", "Last turn: tokens encoded", "Last turn (ms)", "Episode (ms)"]
    table("Token-exact turns (simulated engine)", [*header, "`apply_chat_template` (ms)", "Ratio"], rows)


if __name__ == "__main__":
    asyncio.run(main())
