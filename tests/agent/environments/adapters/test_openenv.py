import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest
from aiohttp import web

from support import ROOT
from support.web import serving
from workings import Agent, InfrastructureError, UsageError
from workings.environments.adapters import OpenEnv
from workings.policies import ScriptedPolicy, call
from workings.runs import agenerate
from workings.runs.audit import audit_run


@contextmanager
def server(kind, capacity):
    words = [sys.executable, ROOT / "tests/support/openenv_server.py", kind, str(capacity)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process, partial(OpenEnv, process.stdout.readline().strip())
        finally:
            process.kill()


def results(trajectory):
    return [(seen.content, seen.error) for step in trajectory.steps for seen in step.observations]


async def test_episodes_fill_the_server_and_the_rest_wait(tmp_path):
    together = asyncio.Barrier(32)

    async def play(request):
        await asyncio.wait_for(together.wait(), 60)
        return call("step", amount=json.loads(request.step.inputs[-1]["content"])["target"])

    with server("counter", 32) as (process, env):
        run = await agenerate(
            Agent(ScriptedPolicy(play), env=env), [{"answer": "unused"}] * 8, tmp_path, n=8, concurrency=64
        )
        assert [record.reward for record in run.records()] == [1] * 64
        assert len({(record.position, record.trajectory.messages[0]["content"]) for record in run.records()}) == 8
        assert (await audit_run(run, env=env)).calls_replayed == 64

        async def slowly(request):
            if not request.step.turn:
                await asyncio.sleep(3)  # Longer than this server waits for the answer to a ping.
            return [call("step", amount="x"), call("step", amount=-1), call("step", amount=9)]

        trajectory = await Agent(ScriptedPolicy(slowly), env=env).arun(columns={"target": 5})
        assert trajectory.messages[0]["content"] == '{"total":0,"target":5}'
        invalid, raised, over = results(trajectory)
        assert invalid[0].startswith("amount: Input should be") and raised == ("no going back", True)
        assert over == ('{"total":9,"target":5}', False)

        def die(request):
            process.kill()
            return call("step", amount=1)

        with pytest.raises(InfrastructureError, match="ended the session"):
            await Agent(ScriptedPolicy(die), env=env).arun()


async def test_a_servers_mcp_tools_are_the_models(tmp_path, monkeypatch):
    script = [call("shelve", title="Emma"), call("shelve"), call("shelve", title="Ulysses"), "Done."]
    with server("shelf", 1) as (_, env):
        agent = Agent(ScriptedPolicy(script), env=env)
        for record in (await agenerate(agent, ["Shelve two books."], tmp_path, n=3)).records():
            assert record.reward == 1 and results(record.trajectory)[2] == ("Emma, Ulysses", False)
            assert results(record.trajectory)[1][1] and record.trajectory.leaf.origin.tools[0].parameters["required"]
        monkeypatch.setattr("workings.environments.adapters.openenv.FULL_SECONDS", 2)
        async with await agent.start("Shelve.") as branch:
            with pytest.raises(UsageError, match="max_concurrent_envs"):
                await agent.start("Shelve more.")
            await branch.advance(1)
            async with await branch.fork("other") as fork:
                of_fork = results(await fork.advance())
            assert results(await branch.advance())[2] == of_fork[2] == ("Emma, Ulysses", False)


async def test_another_kind_of_server_is_told_apart():
    async with serving() as service:
        service.reply = lambda seen: web.Response(status=404)
        with pytest.raises(UsageError, match="does not answer as an OpenEnv server"):
            await Agent(ScriptedPolicy([]), env=partial(OpenEnv, service.url)).arun()
