import json
import subprocess

import pytest

from support.batch import command
from support.server import Server
from workings.cli.doctor import EXTRAS, Check, check_choice, check_docker, check_server


def test_a_machine_without_docker_is_well_and_is_told_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    done = subprocess.run(command("doctor", "--json"), capture_output=True, text=True)
    checks = {check["name"]: check for check in json.loads(done.stdout)}
    assert done.returncode == 0
    assert checks["Docker"]["status"] == "absent" and "DOCKER_HOST" in checks["Docker"]["remedy"]
    assert checks["Local confinement"]["status"] == "ok" and "uses local" in checks["Sandbox"]["found"]
    assert {"GPU", "Server", *(f"Extra: {extra}" for extra in EXTRAS)} <= set(checks)
    assert all(check["remedy"] for check in checks.values() if check["status"] != "ok")


@pytest.mark.docker
async def test_docker_is_tried_with_real_code():
    assert (await check_docker(None)).status == "ok"


@pytest.mark.parametrize(("docker", "local"), [("absent", "absent"), ("failed", "ok")])
def test_it_fails_where_the_default_sandbox_would(docker, local):
    assert check_choice(Check("", docker, ""), Check("", local, "")).status == "failed"


async def test_a_server_has_to_give_a_token():
    async with Server() as server:
        assert "scripted (chat) answers" in (await check_server(server.url, None, None, None)).found
        server.faults = ["500"] * 9
        assert (await check_server(server.url, None, None, None)).status == "failed"
        server.key = "secret"
        assert "WORKINGS_API_KEY" in (await check_server(server.url, None, None, None)).remedy
    gone = await check_server(server.url, None, None, None)
    assert gone.status == "failed" and "Start it" in gone.found
