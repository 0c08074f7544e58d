import asyncio

import pytest

from workings.rewards.maths import MathVerifier


@pytest.fixture(scope="module")
def verifier():
    verifier = MathVerifier()
    yield verifier
    asyncio.run(verifier.aclose())
