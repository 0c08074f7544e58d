"""Chooses the policy for a model name and an address."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from workings.errors import UsageError
from workings.policies.base import Policy, ThinkingLevel
from workings.policies.costs import maker_of
from workings.policies.options import RequestOptions

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

EngineName = Literal["embedded", "vllm", "sglang", "llama.cpp", "ollama", "responses", "anthropic", "chat"]


def connect(
    model: str | None = None,
    *,
    base_url: str | Sequence[str] | None = None,
    tool_format: str | None = None,
    api_key: str | None = None,
    engine: str | None = None,
    engine_args: Sequence[str] = (),
    tokenizer: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    timeout: float | None = None,
    retries: int = 6,
    thinking: ThinkingLevel | None = None,
    template_arguments: Mapping[str, Any] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Policy:
    """A policy for a model. It returns at once: nothing is loaded, started or contacted until the first use.

    Args:
        model: A Hugging Face name or folder, or a server's name for its model. By default, a server's only one.
            A hosted model is named with its provider, as in `openai:gpt-5.5`, and needs no `base_url`.
        base_url: A server, or several replicas of one. Without it, the model runs in this process.
        tool_format: How calls are written. With a chat server, it means that calls are read from the text.
        api_key: The server's key, if it is not in the environment.
        engine: With a `base_url`, what the server is, in place of probing; `chat` gives up exact tokens. Without
            one, `vllm` starts a server.
        engine_args: More flags for the `vllm serve` that is started.
        tokenizer: A Hugging Face name or folder, where the model's own name does not lead to its tokenizer.
        device: Where the embedded engine runs, such as `cuda:1`.
        dtype: The precision of the embedded engine, or of the vLLM that is started, such as `bfloat16`.
        timeout: Seconds of silence after which a request is tried again. By default it follows the server's pace.
        retries: Further attempts at a request that fails.
        thinking: How much the model thinks. By default, as it does when nothing is said.
        template_arguments: For the chat template, such as `{"preserve_thinking": True}`.
        extra_body: More fields for each request to a server.
        headers: More headers for each request to a server.
    """
    options = RequestOptions(thinking, template_arguments or {}, extra_body or {}, headers or {})
    provider, model, urls = _hosted(model, [base_url] if isinstance(base_url, str) else list(base_url or ()))
    if (options.headers and not urls) or (options.body and not urls and engine != "vllm"):
        raise UsageError("Headers and extra_body are for requests to a server, and no --base-url was given.")
    _check(engine, bool(urls), engine_args, timeout, retries)
    if (dtype and urls) or (device and (urls or engine == "vllm")):
        raise UsageError(f"{'--device' if device else '--dtype'} is the server's own setting. Give it to the server.")
    # Imported here, so that each kind of policy pays only for its own libraries.
    if not urls and engine != "vllm":
        from workings.policies.embedded import EmbeddedEngine
        from workings.policies.exact import ExactPolicy

        embedded = EmbeddedEngine(model or DEFAULT_MODEL, device=device, dtype=dtype)
        return ExactPolicy(embedded, tokenizer=tokenizer, tool_format=tool_format, options=options)

    from workings.policies.formats import get_format
    from workings.policies.servers.address import Address
    from workings.policies.servers.policy import ServedPolicy, ServerOptions

    if tool_format:
        get_format(tool_format)
    sent, addresses = tuple(options.sent_headers().items()), []
    for address in dict.fromkeys(Address.parse(url, api_key, provider) for url in urls):
        addresses.append(replace(address, headers=sent, engine=engine or address.engine))
    model = model or (None if urls else DEFAULT_MODEL)
    flags = (*(("--dtype", dtype) if dtype else ()), *engine_args)
    return ServedPolicy(
        ServerOptions(model, addresses, engine, flags, tokenizer, tool_format, timeout, retries, options)
    )


def _hosted(model: str | None, urls: list[str]) -> tuple[str | None, str | None, list[str]]:
    """The provider that a model's name shows, the model's name there, and the addresses."""
    if not isinstance(model, str) or not (":" in model or maker_of(model)) or os.path.exists(model):
        return None, model, urls
    from workings.policies.servers.address import PROVIDERS

    provider, _, name = model.partition(":")
    # On Ollama, mistral:7b is a model's own name.
    if name and provider in (("openai", "anthropic") if urls else PROVIDERS):
        return provider, name, urls or [PROVIDERS[provider].base_url]
    if (maker := maker_of(model)) and not urls and "/" not in model:
        if gateway := os.environ.get("OPENAI_BASE_URL"):
            return "openai", model, [gateway]
        raise UsageError(f"{model} is a hosted model. Name it {maker}:{model}, or give its address in --base-url.")
    return None, model, urls


def _check(engine: str | None, served: bool, engine_args: Sequence[str], timeout: float | None, retries: int) -> None:
    if engine not in (None, *get_args(EngineName)):
        raise UsageError(f"Unknown engine {engine!r}. Choose from: {', '.join(get_args(EngineName))}.")
    if engine == "embedded" and served:
        raise UsageError("The embedded engine runs in this process, so it takes no --base-url.")
    if engine not in (None, "embedded", "vllm") and not served:
        raise UsageError(f"--engine {engine} needs the server's address in --base-url.")
    if engine_args and (engine != "vllm" or served):
        raise UsageError("Engine arguments go to the server that --engine vllm starts when there is no --base-url.")
    if isinstance(engine_args, str):
        raise UsageError("engine_args must be a list of separate words, such as ['--max-model-len', '8192'].")
    if (timeout is not None and not timeout > 0) or retries < 0:
        raise UsageError("A server's timeout must be above 0, and its retries 0 or more.")
