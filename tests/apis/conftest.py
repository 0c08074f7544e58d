import pytest

from support.web import serving


@pytest.fixture
async def service(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKINGS_CACHE", str(tmp_path / "cache"))
    async with serving() as service:
        yield service
