import asyncio
from contextlib import asynccontextmanager

import pytest

from workings.tools.resource import Resource


def logged(log, failures=0):
    @asynccontextmanager
    async def context():
        log.append("open")
        await asyncio.sleep(0)
        if len(log) <= failures:
            raise OSError("not yet")
        try:
            yield object()
        finally:
            log.append("close")

    return Resource(context)


def test_it_opens_once_for_each_loop_and_closes_with_it():
    resource = logged(log := [])

    async def use():
        return len(set(await asyncio.gather(resource.get(), resource.get())))

    assert [asyncio.run(use()), asyncio.run(use())] == [1, 1]
    assert log == ["open", "close"] * 2


async def test_a_failed_opening_is_tried_again():
    resource = logged(log := [], failures=1)
    with pytest.raises(OSError, match="not yet"):
        await resource.get()
    await resource.get()
    await resource.aclose()
    assert log == ["open", "open", "close"]


async def test_garbage_is_closed():
    await logged(log := []).get()
    for _ in range(5):
        await asyncio.sleep(0)
    assert log == ["open", "close"]
