"""The policy for a base URL. It probes on first use, and then is a token-exact or a chat policy."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace

from workings.errors import InfrastructureError, UsageError
from workings.policies.base import Policy, PolicyInfo, Request, Sampling
from workings.policies.exact import ExactPolicy
from workings.policies.formats import get_format
from workings.policies.options import RequestOptions
from workings.policies.servers.address import Address
from workings.policies.servers.chat import ChatPolicy
from workings.policies.servers.endpoint import Endpoint
from workings.policies.servers.engine import ServerEngine
from workings.policies.servers.failures import Refused
from workings.policies.servers.launcher import serve_vllm
from workings.policies.servers.probe import ServerInfo, fetch, probe
from workings.policies.servers.replicas import Replicas
from workings.policies.servers.token_apis import TOKEN_APIS
from workings.policies.tokenizer import TokenizerUnavailable
from workings.tools.resource import Resource
from workings.tools.web import open_client
from workings.trace import Step
from workings.turn import Turn

_SAMPLE = "Both tokenizers should give nearly the same numbers for these perfectly ordinary words"

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ServerOptions:
    """What `connect` was given. With no addresses, vLLM is started."""

    model: str | None
    addresses: Sequence[Address]
    engine: str | None
    engine_args: Sequence[str]
    tokenizer: str | None
    tool_format: str | None
    timeout: float | None
    retries: int
    requests: RequestOptions


class ServedPolicy:
    def __init__(self, options: ServerOptions) -> None:
        self._policy = Resource(lambda: _open(options))

    async def resolve(self) -> Policy:
        """The policy that the probe chose."""
        return await self._policy.get()

    async def sample(self, request: Request) -> Turn:
        return await (await self._policy.get()).sample(request)

    async def describe(self, sampling: Sampling) -> PolicyInfo:
        return await (await self._policy.get()).describe(sampling)

    async def paragraphs(self, step: Step) -> list[Step]:
        return await (await self._policy.get()).paragraphs(step)

    async def aclose(self) -> None:
        await self._policy.aclose()


@asynccontextmanager
async def _open(options: ServerOptions) -> AsyncIterator[Policy]:
    async with AsyncExitStack() as stack:
        addresses = options.addresses
        if not addresses:
            assert options.model
            addresses = [await stack.enter_async_context(serve_vllm(options.model, options.engine_args))]
        client = await stack.enter_async_context(open_client())
        server, endpoints = await _probe_all([Endpoint(client, each) for each in addresses], options)
        replicas = Replicas(endpoints, options.timeout, options.retries)
        if server.kind in TOKEN_APIS and options.engine != "chat":
            async with aclosing(await _exact(server, replicas, options)) as policy:
                await _check_vocabulary(policy, server, endpoints[0])
                yield policy
        else:
            yield ChatPolicy(
                server, replicas, get_format(options.tool_format) if options.tool_format else None, options.requests
            )


async def _probe_all(endpoints: list[Endpoint], options: ServerOptions) -> tuple[ServerInfo, list[Endpoint]]:
    """What the replicas serve, and those of them that answer."""
    probes = (probe(endpoint, options.model, options.engine) for endpoint in endpoints)
    results = dict(zip(endpoints, await asyncio.gather(*probes, return_exceptions=True), strict=True))
    found = {endpoint: result for endpoint, result in results.items() if isinstance(result, ServerInfo)}
    for result in results.values():
        if isinstance(result, InfrastructureError) and found:
            logger.warning("Continuing without a replica. %s", result)
        elif isinstance(result, BaseException):
            raise result
    if len({(server.kind, server.model) for server in found.values()}) > 1:
        each = "; ".join(f"{one.address.api} has {server.model} ({server.kind})" for one, server in found.items())
        raise UsageError(f"Replicas must be of one kind and serve one model, but {each}.")
    context = min((server.context for server in found.values() if server.context), default=None)
    return replace(next(iter(found.values())), context=context), list(found)


async def _exact(server: ServerInfo, replicas: Replicas, options: ServerOptions) -> ExactPolicy:
    engine, reason = ServerEngine(server, replicas, options.requests), ""
    # A bare alias may be the name of some other model on the Hub.
    sources = [name for name in server.sources if "/" in name or os.path.isdir(name)]
    for source in [options.tokenizer] if options.tokenizer else sources:
        policy = ExactPolicy(engine, tokenizer=source, tool_format=options.tool_format, options=options.requests)
        try:
            await policy.template()
        except TokenizerUnavailable as error:
            reason = f" {error}"
        else:
            return policy
    raise TokenizerUnavailable(
        f"To keep exact tokens, Workings needs the tokenizer of {server.model!r}, which the {server.kind} server runs. "
        f"Give its Hugging Face name or folder with --tokenizer, or pass --engine chat to do without.{reason}"
    )


async def _check_vocabulary(policy: ExactPolicy, server: ServerInfo, endpoint: Endpoint) -> None:
    """With another model's tokenizer every request would succeed, and every prompt would be nonsense."""
    try:
        answer = await fetch(endpoint, "/tokenize", TOKEN_APIS[server.kind].tokenize(server.model, _SAMPLE))
    except (Refused, InfrastructureError):  # A proxy may not pass this route on.
        return
    theirs, ours = answer.get("tokens"), (await policy.template()).tokenizer.encode(_SAMPLE)
    if isinstance(theirs, list) and sum(id in theirs for id in ours) < len(ours) / 2:
        raise UsageError(
            f"The server's model, {server.model!r}, has another vocabulary than the tokenizer in use. "
            "Give the right Hugging Face name or folder with --tokenizer."
        )
