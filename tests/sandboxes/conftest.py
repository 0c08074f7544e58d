"""The conformance suite: every test that takes `sandbox` or `python` runs under both boundaries.

WORKINGS_TEST_RUNTIME=runsc runs its Docker half under gVisor.
"""

import os

import pytest
import pytest_asyncio

from support.sandboxes import KINDS
from workings.sandboxes import open_sandbox


@pytest_asyncio.fixture(scope="session", loop_scope="session", params=KINDS)
async def sandbox(request):
    runtime = os.environ.get("WORKINGS_TEST_RUNTIME") if request.param == "docker" else None
    async with open_sandbox(request.param, runtime=runtime) as opened:
        yield opened


@pytest_asyncio.fixture(loop_scope="session")
async def python(sandbox):
    async with await sandbox.interpreter(seed=1) as interpreter:
        yield interpreter


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param
