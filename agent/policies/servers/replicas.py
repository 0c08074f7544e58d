"""Gets a whole reply from one of several equal servers, or says why not.

A group of requests stays on one replica, whose prefix cache holds its prompt, and moves only if that replica fails.
"""

import asyncio
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from workings.common.encoding import encode
from workings.errors import InfrastructureError, UsageError
from workings.policies.servers.endpoint import Endpoint
from workings.policies.servers.failures import MISSHAPEN, ConnectFailed, Garbled, Refused, Retryable, Stalled, backoff
from workings.policies.servers.timeouts import AdaptiveTimeout, Watchdog
from workings.tools.web import Json

MAX_STALLS = 3
"""Each stall costs a long wait, so fewer of them are tried."""
_REST_SECONDS = 15.0
_GROUPS_KEPT = 2**14
_RELEASE = re.compile(r"[-@:_](20\d\d-?[01]\d-?[0-3]\d|latest)$")
_ROUTERS = ("auto", "router")
"""Endings of names, such as `openrouter/auto`, that ask the server to choose a model for each request."""


class ReplyCollector(Protocol):
    """Gathers one attempt's response."""

    def take(self, chunk: Json) -> None:
        """One of `MISSHAPEN` from this means that the response was garbled."""

    def tell(self) -> None:
        """Pass what was just taken on to any listener."""

    def close(self, whole: bool) -> int:
        """The number of tokens sampled. Raises `Retryable` unless the generation ran to its end."""


R = TypeVar("R", bound=ReplyCollector)


@dataclass(slots=True, eq=False)
class _Replica:
    endpoint: Endpoint
    silence_limit: AdaptiveTimeout
    busy: int = 0
    groups: int = 0
    resting_until: float = 0.0


@dataclass(slots=True)
class _Delivery:
    route: str
    body: bytes
    group: str
    max_tokens: int
    routed: bool
    failures: list[tuple[_Replica, Retryable]] = field(default_factory=list)
    strikes: int = 0
    """The failures that count against the limit."""
    answers_seen: int = 0

    @property
    def stalls(self) -> int:
        return sum(isinstance(error, Stalled) for _, error in self.failures)


class Replicas:
    def __init__(self, endpoints: Sequence[Endpoint], timeout: float | None, retries: int) -> None:
        self._replicas = [_Replica(endpoint, AdaptiveTimeout(timeout)) for endpoint in endpoints]
        self._homes: OrderedDict[str, _Replica] = OrderedDict()
        self._attempts = retries + len(endpoints)
        self._answers = 0
        self._model: str | None = None

    async def ask(self, route: str, body: Json, new_reply: Callable[[], R], group: str = "", max_tokens: int = 1) -> R:
        """POST until a reply is whole. Each attempt gathers into a fresh reply."""
        try:
            job = _Delivery(route, encode(body), group, max_tokens, routed=str(body.get("model")).endswith(_ROUTERS))
        except TypeError as error:
            raise UsageError(f"The prompt cannot be sent as JSON: {error}") from error
        while True:
            try:
                return await self._attempt(job, new_reply)
            except Retryable as error:
                if job.strikes >= self._attempts or job.stalls >= MAX_STALLS:
                    raise InfrastructureError(f"{error} (attempts: {len(job.failures)})") from None
                await asyncio.sleep(error.retry_after + backoff(len(job.failures), 0.5, 20))

    def blame(self, refusal: Refused) -> Exception:
        """A server that serves other prompts and refuses this one fails one rollout, not the whole run."""
        return InfrastructureError(str(refusal)) if self._answers and refusal.status not in (401, 403, 404) else refusal

    async def _attempt(self, job: _Delivery, new_reply: Callable[[], R]) -> R:
        replica, reply = self._home(job.group), new_reply()
        replica.busy += 1
        try:
            model = await _exchange(replica, job, reply)
        except Retryable as error:
            # One error is no reason to give up a warm cache.
            if isinstance(error, ConnectFailed) or any(failed is replica for failed, _ in job.failures):
                replica.resting_until = time.monotonic() + _REST_SECONDS
            job.failures.append((replica, error))
            # Being rate-limited while others get through is waiting in a queue.
            job.strikes += not (error.status == 429 and job.strikes and self._answers > job.answers_seen)
            job.answers_seen = self._answers
            raise
        finally:
            replica.busy -= 1
        if model and model != self._model and not job.routed:
            self._check_model(model)
        self._answers += 1
        return reply

    def _check_model(self, model: str) -> None:
        """Replies name their model. A provider may name it by an alias in one, and with its date in the next."""
        self._model = self._model or model
        if _RELEASE.sub("", model) != _RELEASE.sub("", self._model):
            raise UsageError(
                f"The server changed its model from {self._model[:200]!r} to {model[:200]!r}, and a run must use one "
                "model. Serve the first again to resume, or start a new run with the second."
            )

    def _home(self, group: str) -> _Replica:
        if len(self._replicas) == 1:
            return self._replicas[0]
        now, home = time.monotonic(), self._homes.pop(group, None)
        if home is None or home.resting_until > now:
            home = min(self._replicas, key=lambda each: (max(each.resting_until, now), each.busy, each.groups))
            home.groups += 1
        self._homes[group] = home
        if len(self._homes) > _GROUPS_KEPT:
            self._homes.popitem(last=False)
        return home


async def _exchange(replica: _Replica, job: _Delivery, reply: ReplyCollector) -> str | None:
    """Gathers a response into the reply, and returns the model that it names."""
    address, model = replica.endpoint.address, None

    def take(chunk: Json) -> None:
        nonlocal model
        watchdog.feed()
        model = chunk.get("model") or model or _inner_model(chunk)
        try:
            reply.take(chunk)
        except MISSHAPEN as error:
            sample = address.redact(str(chunk))[:200]
            raise Garbled(f"The server at {address.api} sent a reply of an unknown shape: {sample}") from error
        reply.tell()

    try:
        async with asyncio.timeout(None) as timeout:
            watchdog = Watchdog(timeout, lambda: replica.silence_limit.allowance(job.max_tokens) * 2**job.stalls)
            try:
                whole = await replica.endpoint.send(job.route, job.body, take)
            finally:
                watchdog.stop()
    except TimeoutError:
        if not timeout.expired():
            raise
        raise Stalled(f"The server at {address.api} took a request and stopped answering.") from None
    replica.silence_limit.record(asyncio.get_running_loop().time() - watchdog.started, reply.close(whole))
    return model if isinstance(model, str) else None


def _inner_model(event: Json) -> object:
    """The streams of OpenAI's Responses and of Anthropic name the model one level down."""
    inner = event.get("response") or event.get("message")
    return inner.get("model") if isinstance(inner, dict) else None
