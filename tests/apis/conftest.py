import pytest

from support.web import load, openapi, parameter, serving


@pytest.fixture
async def service(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKINGS_CACHE", str(tmp_path / "cache"))
    async with serving() as service:
        yield service


@pytest.fixture
def operation(tmp_path, service):
    def make(definition=None, path="/items", method="get", scheme=None):
        signed = {"security": [{"s": []}], "components": {"securitySchemes": {"s": scheme}}} if scheme else {}
        definition = definition or {"parameters": [parameter("q")]}
        (api,) = load(tmp_path, openapi({path: {method: definition}}, f"{service.url}/v1", **signed))
        return api

    return make
