import json

import pytest
from aiohttp import web

from support.replies import logprob
from support.server import Say, Server, error
from workings import Agent
from workings.errors import UsageError

every_engine = pytest.mark.parametrize("kind", ["vllm", "sglang", "llama.cpp"])


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def run(qwen):
    async def run(script, kind="vllm", *, context=9000, listener=None, **options):
        async with (
            Server(script, kind=kind, model=qwen, context=context) as server,
            Agent(base_url=server.url, **options) as agent,
        ):
            return (
                await agent.arun("Hi", listener=listener),
                server.requests,
                await agent.policy.describe(agent.sampling),
            )

    return run


@every_engine
@pytest.mark.parametrize("listener", [None, lambda event: None])
async def test_an_episode_keeps_the_ids_and_logprobs_on_the_wire(run, kind, listener):
    script = ['<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>', "It is 3."]
    trajectory, (_, second), info = await run(script, kind, tools=[add], listener=listener)
    [segment] = trajectory.segments()
    assert (trajectory.answer, info.logprobs) == ("It is 3.", "sampled")
    assert segment.input_ids == [*second.ids, *trajectory.turns[1].tokens.sampled]
    pairs = zip(segment.input_ids, segment.loss_mask, strict=True)
    assert segment.logprobs == [logprob(id) * sampled for id, sampled in pairs]


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        ("vllm", {"top_k": 0, "max_tokens": 4096, "repetition_penalty": 1, "logprobs": 0, "return_token_ids": True}),
        ("sglang", {"top_k": -1, "max_new_tokens": 4096, "repetition_penalty": 1}),
        ("llama.cpp", {"top_k": 0, "n_predict": 4096, "repeat_penalty": 1, "return_tokens": True}),
    ],
)
async def test_every_sampling_setting_is_sent(run, kind, own):
    _, [ask], _ = await run(["Hi"], kind)
    sent = ask.body.get("sampling_params", ask.body)
    neutral = {"temperature": 1, "top_p": 1, "min_p": 0, "presence_penalty": 0, "frequency_penalty": 0}
    assert sent.items() >= (neutral | own).items()
    assert isinstance(sent["sampling_seed" if kind == "sglang" else "seed"], int)


@every_engine
async def test_the_token_limit_and_the_context_are_told_apart(run, kind):
    long = ["word " * 100]
    limited, [ask], _ = await run(long, kind, max_turn_tokens=5)
    assert (limited.stop_reason, len(limited.turns[0].tokens.sampled)) == ("max_tokens", 5)
    full, _, _ = await run(long, kind, context=len(ask.ids) + 5)
    assert (full.stop_reason, len(full.turns[0].tokens.sampled)) == ("context_overflow", 5 - (kind == "sglang"))
    no_room, asks, _ = await run(long, kind, context=len(ask.ids))
    assert (no_room.stop_reason, no_room.turns, asks) == ("context_overflow", [], [])


async def test_sglang_is_asked_again_for_less_if_it_keeps_part_of_the_context(run):
    def script(ask):
        if ask.body["sampling_params"]["max_new_tokens"] < 4096:
            return "Hi"
        return error(400, "It exceeds the maximum context length of 100 tokens. You requested a total of 104 tokens")

    trajectory, asks, _ = await run(script, "sglang")
    assert (trajectory.answer, asks[1].body["sampling_params"]["max_new_tokens"]) == ("Hi", 4092)


@pytest.mark.parametrize(
    "stream",
    [[([40, 41], 1), ([40, 41], 2), ([40, 41, 42], 3)], [([40], 1), ([41, 42], 3)]],
    ids=["lists ahead of the count", "incremental"],
)
async def test_each_kind_of_sglang_stream_gives_the_sampled_ids(run, stream):
    def event(ids, count):
        meta = {"completion_tokens": count, "output_token_logprobs": [[logprob(id), id, None] for id in ids]}
        meta["finish_reason"] = {"type": "stop"} if count == 3 else None
        return f"data: {json.dumps({'output_ids': ids, 'meta_info': meta})}\n\n"

    response = web.Response(text="".join(event(*each) for each in stream))
    tokens = (await run([response], "sglang", listener=lambda event: None))[0].turns[0].tokens
    assert (tokens.sampled, tokens.logprobs) == ((40, 41, 42), tuple(map(logprob, (40, 41, 42))))


@pytest.mark.parametrize(
    ("kind", "sampling", "expected"),
    [
        ("vllm", {"temperature": 0.7}, "raw"),
        ("sglang", {"temperature": 0.7}, "sampled"),
        ("sglang", {"top_p": 0.9}, "raw"),
        ("sglang", {"temperature": 0.7, "top_p": 0.9}, "none"),
        ("llama.cpp", {"temperature": 0.7}, "sampled"),
        ("llama.cpp", {"temperature": 0}, "raw"),
    ],
)
async def test_the_kind_of_logprobs_is_known(run, kind, sampling, expected):
    trajectory, _, info = await run([Say(ids=[40, 41])], kind, **sampling)
    assert info.logprobs == expected
    assert (trajectory.turns[0].tokens.logprobs is None) == (expected == "none")


def completion(**choice):
    return lambda ask: web.json_response({"choices": [{"finish_reason": "stop"} | choice]})


async def test_vllms_processed_logprobs_are_recognised(run):
    _, _, info = await run(completion(token_ids=[40], logprobs={"token_logprobs": [0.0]}), temperature=0.7)
    assert info.logprobs == "sampled"


@pytest.mark.parametrize("values", [[-1.0], [-1.0, None], [-1.0, 12.5]])
async def test_logprobs_that_are_missing_or_are_logits_are_not_kept(run, values):
    trajectory, _, _ = await run(completion(token_ids=[40, 41], logprobs={"token_logprobs": values}))
    assert (trajectory.turns[0].tokens.sampled, trajectory.turns[0].tokens.logprobs) == ((40, 41), None)


async def test_a_vllm_that_ignores_the_request_for_ids_is_refused(run):
    with pytest.raises(UsageError, match="does not return token ids"):
        await run(completion(text="Hi"))


async def test_llama_cpp_is_asked_again_when_its_stream_skips_ids(run):
    def script(ask):
        chunks = [{"tokens": [40], "tokens_predicted": 1}, {"tokens": [42], "tokens_predicted": 3, "stop_type": "eos"}]
        text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return web.Response(text=text, content_type="text/event-stream") if ask.stream else Say(ids=[40, 41, 42])

    trajectory, _, _ = await run(script, "llama.cpp", listener=lambda event: None)
    assert trajectory.turns[0].tokens.sampled == (40, 41, 42)


async def test_a_turn_ends_at_an_end_token_that_the_server_ran_past(run):
    trajectory, _, _ = await run(["Hi<|im_end|>and on"], "llama.cpp")
    assert trajectory.answer == "Hi"


async def test_the_paragraphs_of_a_turn_share_its_token_limit(qwen):
    async with (
        Server(["On.\n\n"], kind="vllm", model=qwen) as server,
        Agent(base_url=server.url, max_turn_tokens=30) as agent,
        await agent.start("Hi") as branch,
    ):
        trajectory = await branch.advance(paragraphs=True)
    assert (trajectory.stop_reason, trajectory.output_tokens) == ("max_tokens", 30) and len(trajectory.turns) > 1
