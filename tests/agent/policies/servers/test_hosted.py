"""Hosted APIs on a stand-in server. What is sent and what is played back must fit the official SDKs' own types."""

import typing
from collections.abc import Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import cache
from types import UnionType

import msgspec
import pytest
import typing_extensions
from aiohttp import web
from genai_prices import Usage, calc_price
from pydantic import TypeAdapter

from support.server import ROUTES, Say, Server, error
from workings import Agent, Conversation
from workings.errors import InfrastructureError, UsageError
from workings.events import TextDelta
from workings.policies import Sampling, connect
from workings.policies.servers.address import Address
from workings.rewards.judging import Judge
from workings.trace import TokenUsage
from workings.turn import Turn

MODELS = {"responses": "gpt-5.5", "anthropic": "claude-sonnet-5"}
FIRST = Say("I will ask.", calls=[("greet", {"name": "Zoë"}), ("now", {})], reasoning="Two things.")
both_apis = pytest.mark.parametrize("kind", MODELS)


def greet(name: str, loudly: bool = False) -> str:
    """Greet someone."""
    return f"Hello, {name}"


def now() -> str:
    """Tell the time."""
    return "noon"


def in_order(*says):
    queue = list(says)
    return lambda ask: queue.pop(0)


@asynccontextmanager
async def hosted(kind, script, model=None, **options):
    async with Server(script, kind=kind) as server:
        engine = kind if kind in MODELS else None
        async with aclosing(
            connect(model or MODELS.get(kind), base_url=server.url, engine=engine, **options)
        ) as policy:
            yield Agent(policy, tools=[greet, now], system="Be brief."), server.requests


hints = cache(lambda kind: typing.get_type_hints(kind, include_extras=True))


def fits(value, kind):
    """Whether JSON is of an SDK's type for requests, with no field that the type lacks."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        fields = hints(kind)
        required = {name for name, each in fields.items() if typing.get_origin(each) is typing.Required}
        shaped = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return shaped and all(fits(each, fields[name]) for name, each in value.items())
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return isinstance(value, int | float if kind is float else origin or kind)


@cache
def sdk_types(kind):
    """The type of a request, and a validator of a stream's events."""
    if kind == "anthropic":
        from anthropic.types import MessageCreateParams, RawMessageStreamEvent

        return MessageCreateParams, TypeAdapter(RawMessageStreamEvent)
    from openai.types import responses as types

    events = types.ResponseCompletedEvent | types.ResponseTextDeltaEvent | types.ResponseReasoningSummaryTextDeltaEvent
    return types.ResponseCreateParams, TypeAdapter(events | types.Response)


@pytest.mark.parametrize(("kind", "streaming"), [("responses", False), ("responses", True), ("anthropic", True)])
async def test_reasoning_goes_back_with_the_calls(kind, streaming):
    heard = []
    async with hosted(kind, in_order(FIRST, "Done."), thinking="high") as (agent, asks):
        trajectory = await agent.arun("Hi", listener=heard.append if streaming else None)
    assert (trajectory.answer, trajectory.turns[0].thought) == ("Done.", "Two things.")
    assert [each.content for each in trajectory.steps[1].observations] == ["Hello, Zoë", "noon"]
    assert (
        "".join(each.text for each in heard if isinstance(each, TextDelta)) == "Two things.I will ask.Done." * streaming
    )
    request, events = sdk_types(kind)
    assert all(fits(ask.body, request) for ask in asks) and not fits(asks[1].body | {"seed": 1}, request)
    for chunk in next(iter(ROUTES[kind].values()))(FIRST, asks[0]):
        events.validate_python(chunk)
    if kind == "responses":
        sent = asks[1].body["input"][2:]
        assert [item["type"] for item in sent] == [
            "reasoning",
            "message",
            *["function_call"] * 2,
            *["function_call_output"] * 2,
        ]
        assert (sent[0]["encrypted_content"], sent[1]["phase"], asks[1].body["store"]) == (
            "SEALED",
            "commentary",
            False,
        )
    else:
        _, turn, results = asks[1].body["messages"]
        assert turn["content"][0] == {"type": "thinking", "thinking": "Two things.", "signature": "SIGNED"}
        assert [each["id"] for each in turn["content"][2:]] == [each["tool_use_id"] for each in results["content"]]
    assert msgspec.json.decode(msgspec.json.encode(trajectory.turns[0]), type=Turn) == trajectory.turns[0]


@both_apis
async def test_usage_and_cost_are_those_of_one_reply(kind):
    async with hosted(kind, in_order(FIRST, "One.", "Two.")) as (agent, _), Conversation(agent) as chat:
        first, second = await chat.arun("Hi"), await chat.arun("More")
    price = float(
        calc_price(Usage(input_tokens=1000, cache_read_tokens=400, output_tokens=100), MODELS[kind]).total_price
    )
    assert price > 0 and second.usage == TokenUsage(1000, 100, 400, 0, pytest.approx(price))
    assert first.usage == TokenUsage(2000, 200, 800, 60, pytest.approx(2 * price))


@pytest.mark.parametrize(("model", "stated", "cost"), [("gpt-5.5", 0.25, 0.25), ("llama-3.3-70b", None, None)])
async def test_a_servers_own_cost_counts_and_a_local_model_has_none(model, stated, cost):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "cost": stated}
    reply = web.json_response({"choices": [{"message": {"content": "Hi"}}], "usage": usage})
    async with hosted("chat", [reply], model) as (agent, _):
        assert (await agent.arun("Hi")).usage.cost == cost


@pytest.mark.parametrize(
    ("kind", "say"),
    [
        ("responses", Say(reasoning="Hm", finish="max_output_tokens")),
        ("anthropic", Say(reasoning="Hm", finish="max_tokens")),
        ("chat", error(400, "Could not finish the message because max_tokens or model output limit was reached.")),
    ],
)
async def test_a_reply_at_its_limit_is_cut_off(kind, say):
    async with hosted(kind, [say]) as (agent, asks):
        assert ((await agent.arun("Hi")).stop_reason, len(asks)) == ("max_tokens", 1)


@pytest.mark.parametrize(("kind", "finish"), [("responses", "content_filter"), ("anthropic", "refusal")])
async def test_a_providers_filter_is_not_an_answer(kind, finish):
    async with hosted(kind, [Say("It i", finish=finish)]) as (agent, _):
        with pytest.raises(InfrastructureError, match=finish):
            await agent.arun("Hi")


async def test_a_model_that_needs_the_responses_api_gets_it():
    def script(ask):
        return (
            "Hi" if "input" in ask.body else error(400, "Function tools are not supported. Please use /v1/responses.")
        )

    async with Server(script, kind="responses") as server, Agent(base_url=server.url, tools=[now]) as agent:
        assert [(await agent.arun("Hi")).answer for _ in range(2)] == ["Hi", "Hi"] and len(server.requests) == 3


@pytest.mark.parametrize("streaming", [False, True])
async def test_signatures_on_chat_completions_go_back_where_they_came_from(streaming):
    signed = {"extra_content": {"google": {"thought_signature": "SIGNED"}}}
    calls = [{"id": "", "function": {"name": "now", "arguments": "{}"}, "index": at} for at in range(2)]
    details = [
        {"type": "reasoning.text", "index": 0} | part for part in ({"text": "H"}, {"text": "m"}, {"signature": "S"})
    ]
    message = {"tool_calls": [calls[0] | signed, calls[1]], "reasoning_details": details}
    first = web.json_response({"choices": [{"delta" if streaming else "message": message, "finish_reason": "stop"}]})
    async with hosted("chat", in_order(first, "Noon.")) as (agent, asks):
        await agent.arun("Hi")
    sent = asks[1].messages[2]
    assert [call.get("extra_content") for call in sent["tool_calls"]] == [signed["extra_content"], None]
    assert sent["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "S"}]


async def test_deepseek_gets_reasoning_with_every_call():
    def script(ask):
        if ask.turn and "reasoning_content" not in ask.messages[2]:
            return error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        return "Noon." if ask.turn else Say(calls=[("now", {})])

    async with hosted("chat", script) as (agent, _):
        assert (await agent.arun("Hi")).answer == "Noon."


@pytest.mark.parametrize("kind", ["chat", *MODELS])
async def test_a_judge_gives_up_its_temperature_where_only_one_is_accepted(kind):
    def script(ask):
        if ask.body.get("temperature", 1) != 1:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return f"VERDICT-{str(ask.body).partition('VERDICT-')[2][:8]}: 10"

    async with hosted(kind, script) as (agent, _):
        assert (await Judge(agent.policy).rate("Is it kind?", {"reply": "Thanks."})).value == 1


@pytest.mark.parametrize(
    ("kind", "thinking", "fields"),
    [
        ("chat", "off", {"reasoning_effort": "none"}),
        ("ollama", "off", {"think": False}),
        ("ollama", "low", {"think": "low"}),
        ("responses", "on", {"reasoning": {"effort": "medium"}}),
        ("anthropic", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic", "low", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}),
    ],
)
async def test_one_option_sets_each_apis_thinking(kind, thinking, fields):
    async with hosted(kind, ["Hi"], thinking=thinking) as (agent, asks):
        await agent.arun("Hi")
    assert asks[0].body.items() >= fields.items()


async def test_an_earlier_claude_gets_a_budget_for_its_thinking():
    script = in_order(error(400, "adaptive thinking is not supported on this model"), "Hi")
    async with hosted("anthropic", script, thinking="low") as (agent, asks):
        await agent.arun("Hi")
    assert (
        asks[1].body["thinking"] == {"type": "enabled", "budget_tokens": 2048} and "output_config" not in asks[1].body
    )


@pytest.mark.parametrize("say", [Say("Hi", reasoning="Hm"), error(400, "Unknown field: reasoning_effort")])
async def test_thinking_that_a_server_ignores_or_refuses_is_never_given_up(say):
    async with hosted("chat", [say], thinking="off") as (agent, _):
        with pytest.raises(UsageError, match=r"thinks although|reasoning_effort"):
            await agent.arun("Hi")


@pytest.mark.parametrize("kind", ["chat", "sglang"])
async def test_extra_fields_and_headers_are_sent_and_recorded_without_secrets(kind, qwen, monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    body, headers = {"priority": 1, "sampling_params": {"min_p": 0.1}}, {"X-Team": "${TEAM}", "X-Api-Key": "hunter2"}
    async with Server(kind=kind, model=qwen) as server:
        async with Agent(connect(base_url=server.url, extra_body=body, headers=headers)) as agent:
            await agent.arun("Hi")
            info = await agent.policy.describe(Sampling())
        [ask] = server.requests
    assert (ask.body["priority"], ask.headers["x-team"], ask.headers["x-api-key"]) == (1, "blue", "hunter2")
    assert ask.body["sampling_params"]["min_p"] == 0.1 and ("top_p" in ask.body["sampling_params"]) == (
        kind == "sglang"
    )
    assert info.options == {"extra_body": body, "headers": {"X-Team": "${TEAM}"}}
    assert info.logprobs == {"chat": "none", "sglang": "raw"}[kind]


@pytest.mark.parametrize(
    "options",
    [
        {"thinking": "lots"},
        {"extra_body": {"temperature": 2}},
        {"extra_body": ["x"]},
        {"template_arguments": {"tools": []}},
        {"headers": {"X-A": "b\r\nX-C: d"}},
        {"headers": {"X-A": "${WORKINGS_UNSET}"}},
        {"base_url": None, "extra_body": {"min_p": 0.1}},
    ],
)
def test_options_that_cannot_work_are_refused_at_once(options):
    with pytest.raises(UsageError):
        connect("m", **{"base_url": "http://host"} | options)


@pytest.mark.parametrize(
    ("name", "kind", "header"),
    [
        ("openai:gpt-5.5", "chat", "authorization"),
        ("gpt-5.5", "chat", "authorization"),
        ("anthropic:claude-sonnet-5", "anthropic", "x-api-key"),
    ],
)
async def test_a_providers_name_finds_its_address_and_key(name, kind, header, monkeypatch):
    async with Server(kind=kind) as server:
        for provider in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", f"key-of-{provider.lower()}")
        async with Agent(name) as agent:
            assert (await agent.arun("Hi")).answer == "Hello."
    [ask] = server.requests
    assert ask.body["model"] == name.rpartition(":")[2]
    assert ask.headers[header].endswith("key-of-anthropic" if kind == "anthropic" else "key-of-openai")


def test_a_hosted_models_bare_name_says_how_to_write_it():
    with pytest.raises(UsageError, match=r"Name it openai:gpt-5\.5"):
        connect("gpt-5.5")


@pytest.mark.parametrize(
    ("url", "engine"),
    [
        ("https://api.openai.com", "responses"),
        ("https://api.openai.com/v1/chat/completions", None),
        ("https://api.anthropic.com/v1", "anthropic"),
        ("https://host/openai/v1/responses", "responses"),
    ],
)
def test_an_address_can_show_its_api(url, engine):
    assert Address.parse(url).engine == engine
