import pytest

from workings.blocking import run_blocking
from workings.sandboxes import open_sandbox
from workings.tools.resource import Resource


@pytest.fixture(scope="session")
def sandbox():
    """One boundary for all the tests that use it through `run_blocking`."""
    resource = Resource(lambda: open_sandbox(preload=["numpy"]))
    yield resource
    run_blocking(resource.aclose())
