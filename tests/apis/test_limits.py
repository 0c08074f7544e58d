"""Retries, rates and quotas."""

import asyncio
import time

import pytest
from aiohttp import web

from support.web import KEYS, rapid
from workings.apis import Caller
from workings.errors import InfrastructureError


async def test_a_read_is_retried_after_the_pause_that_was_asked_for(service, operation):
    replies = iter([web.json_response({}, status=429, headers={"Retry-After": "0.6"}), [1]])
    service.reply = lambda seen: next(replies)
    start = time.monotonic()
    assert (await Caller().call(operation(), {})).content == "[1]"
    assert time.monotonic() - start >= 0.6


@pytest.mark.parametrize("header", [("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"), ("Retry-After-Ms", "900000")])
async def test_a_long_pause_is_obeyed_however_it_is_written(service, operation, header):
    service.reply = lambda seen: web.json_response({}, status=429, headers=[header])
    with pytest.raises(InfrastructureError, match="takes no calls"):
        await Caller().call(operation(), {})
    assert len(service.seen) == 1


async def test_the_rate_holds_across_concurrent_calls(operation):
    caller, api, start = Caller(rate=20), operation(), time.monotonic()
    await asyncio.gather(*(caller.call(api, {}) for _ in range(7)))
    assert time.monotonic() - start >= 0.29


async def test_no_call_is_made_past_the_quota_even_by_a_later_run(service):
    async def reply(seen):
        left = 5 - len(service.seen)
        await asyncio.sleep(0.01 * max(left, 0))
        headers = {"X-RateLimit-Requests-Remaining": str(left), "X-RateLimit-Requests-Reset": "86400"}
        return web.json_response({}, headers=headers)

    service.reply = reply
    caller, api = Caller(environment=KEYS), rapid(service.url)
    results = await asyncio.gather(*(caller.call(api, {}) for _ in range(30)), return_exceptions=True)
    assert sum(isinstance(each, InfrastructureError) for each in results) == 25
    with pytest.raises(InfrastructureError, match="quota"):
        await Caller(environment=KEYS).call(api, {})
    assert len(service.seen) == 5


async def test_a_quota_refusal_is_never_retried(service):
    service.reply = lambda seen: web.json_response({"message": "You have exceeded the MONTHLY quota"}, status=429)
    caller = Caller()
    for _ in range(2):
        with pytest.raises(InfrastructureError, match="quota"):
            await caller.call(rapid(service.url), {})
    assert len(service.seen) == 1


async def test_a_quota_that_resets_soon_is_waited_for(service):
    headers = {"X-Rate-Limit-Burst-Remaining": "0", "X-Rate-Limit-Burst-Reset": "0.2"}
    service.reply = lambda seen: web.json_response({}, headers=headers)
    caller, start = Caller(), time.monotonic()
    await asyncio.gather(*(caller.call(rapid(service.url), {}) for _ in range(2)))
    assert len(service.seen) == 2 and time.monotonic() - start >= 0.2


async def test_workers_share_the_rate_and_the_quota(service, monkeypatch):
    monkeypatch.setattr("workings.apis.limits.HostLimits.workers", 3)
    service.reply = lambda seen: web.json_response({}, headers={"X-RateLimit-A-Remaining": str(10 - len(service.seen))})
    callers, start = [Caller(rate=60) for _ in range(3)], time.monotonic()
    await asyncio.gather(*(each.call(rapid(service.url), {}) for each in callers * 9), return_exceptions=True)
    assert 7 <= len(service.seen) <= 10 and time.monotonic() - start >= 0.09
