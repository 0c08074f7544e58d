"""Runs against real servers of SmolLM2-135M-Instruct, whose addresses are in the variables below."""

import os
from contextlib import aclosing

import pytest

from workings import Agent
from workings.errors import ContextOverflow, UsageError
from workings.events import TextDelta
from workings.policies import Sampling, connect
from workings.policies.base import TokenRequest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVERS = {"vllm": "WORKINGS_TEST_VLLM", "llama.cpp": "WORKINGS_TEST_LLAMA_CPP", "sglang": "WORKINGS_TEST_SGLANG"}
QUESTION = "What is the capital of France?"

pytestmark = pytest.mark.model


@pytest.fixture(params=SERVERS)
def kind(request):
    return request.param


@pytest.fixture
def url(kind):
    return os.environ.get(SERVERS[kind]) or pytest.skip(f"{SERVERS[kind]} is unset")


@pytest.fixture
async def policy(url):
    async with aclosing(connect(MODEL, base_url=url)) as served:
        yield await served.resolve()


@pytest.fixture
async def generate(policy):
    template = await policy.template()

    async def generate(prompt=None, *, stops=(), stop_ids=template.stop_ids, seed=1, on_ids=None, **sampling):
        prompt = prompt or template.render([{"role": "user", "content": QUESTION}], ())
        sampling = Sampling(**{"temperature": 0, "max_tokens": 12} | sampling)
        return await policy.engine.generate(TokenRequest(prompt, sampling, seed, stop_ids, stops, on_ids=on_ids))

    generate.encode, generate.decode = template.tokenizer.encode, template.tokenizer.decode
    return generate


@pytest.fixture(scope="module")
def reference():
    if not any(map(os.environ.get, SERVERS.values())):
        pytest.skip("no server is given")
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")


async def test_it_is_recognised(policy, kind):
    info = await policy.describe(Sampling())
    assert (info.engine, info.token_exact, info.logprobs) == (kind, True, "sampled") and info.context


async def test_the_end_token_is_kept_whole_or_streamed(generate):
    heard = []
    whole, streamed = await generate(), await generate(on_ids=heard.extend)
    assert generate.decode(whole.ids) == "The capital of France is Paris.<|im_end|>"
    assert (whole.finish, streamed.finish, tuple(heard), streamed.ids) == ("stop", "stop", whole.ids, whole.ids)
    assert streamed.logprobs == pytest.approx(whole.logprobs, abs=0.1) and len(whole.logprobs) == len(whole.ids)


async def test_stops_keep_their_last_token_and_its_logprob(generate):
    for options in ({"stops": ("of Fran",)}, {"stop_ids": frozenset(generate.encode(" France"))}):
        generation = await generate(**options)
        assert (generate.decode(generation.ids), generation.finish) == ("The capital of France", "stop")
        assert len(generation.logprobs) == 4


@pytest.mark.parametrize("streaming", [False, True])
async def test_ids_inside_a_character_are_kept(generate, streaming):
    heard = []
    generation = await generate(generate.encode("😀" * 12), max_tokens=5, on_ids=heard.extend if streaming else None)
    assert (generation.ids, generation.finish) == (generate.encode("😀😀")[:5], "length")
    assert tuple(heard) == generation.ids * streaming
    assert generation.logprobs is None or len(generation.logprobs) == 5


async def test_seeds_decide_the_sample(generate):
    first, again, other = [(await generate(temperature=2, max_tokens=4, seed=seed)).ids for seed in (5, 5, 6)]
    assert first == again != other


async def test_the_end_of_the_context(generate, policy):
    context = (await policy.describe(Sampling())).context
    assert (await generate(generate.encode("1") * (context - 3), max_tokens=10**6)).finish == "context"
    with pytest.raises(ContextOverflow):
        await generate(generate.encode("1") * context)


async def test_a_bad_id_is_the_callers_fault(generate):
    with pytest.raises(UsageError):
        await generate([10**7])


@pytest.mark.parametrize("temperature", [1, 0.5])
async def test_logprobs_of_two_turns_are_of_the_kind_recorded(policy, temperature, reference):
    import torch

    agent = Agent(policy, temperature=temperature, max_turn_tokens=10)
    async with await agent.start(QUESTION, seed=1) as branch:
        await branch.advance()
        branch.say("And of Italy?")
        [segment] = (await branch.advance()).segments()
    scale = temperature if (await policy.describe(agent.sampling)).logprobs == "sampled" else 1
    with torch.no_grad():
        table = (reference(torch.tensor([segment.input_ids])).logits[0] / scale).log_softmax(-1)
    places = [place for place, sampled in enumerate(segment.loss_mask) if sampled]
    expected = [table[place - 1, segment.input_ids[place]].item() for place in places]
    # A server's weights and cache may have half the precision.
    assert [segment.logprobs[place] for place in places] == pytest.approx(expected, abs=0.15 / scale)


async def test_its_chat_route(url):
    heard = []
    async with Agent(connect(MODEL, base_url=url, engine="chat"), temperature=0, max_turn_tokens=10**6) as agent:
        trajectory = await agent.arun(QUESTION, listener=heard.append)
        assert (trajectory.answer, trajectory.output_tokens) == ("The capital of France is Paris.", 8)
        assert "".join(event.text for event in heard if isinstance(event, TextDelta)) == trajectory.answer
        context = (await agent.policy.describe(agent.sampling)).context
        assert (await agent.arun("1" * context)).stop_reason == "context_overflow"
