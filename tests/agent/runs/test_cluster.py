import importlib.util
from pathlib import Path

import pytest

from support.batch import contents, lines_written, start, stats, wait_for_lines, write_sums
from support.cluster import two_nodes
from support.server import spawn
from workings import Agent, InfrastructureError
from workings.policies import ScriptedPolicy
from workings.runs import generate
from workings.runs.runner import Runner
from workings.runs.scheduling.cluster import private_environment
from workings.runs.scheduling.pool import Concurrency
from workings.runs.scheduling.workers import Worker
from workings.tools import calculator, python


def test_the_private_clusters_of_a_process_share_a_token_as_ray_never_reads_a_second():
    with private_environment() as first, private_environment() as second:
        (token,) = {Path(each["HOME"], ".ray", "auth_token").read_text() for each in (first, second)}
    assert token


async def test_a_restarted_worker_takes_no_job_until_it_is_opened_again():
    worker = Worker(lambda: Runner(Agent(ScriptedPolicy([]))), Concurrency(), {}, 1)
    assert isinstance(await worker.run(Runner.describe, opened=True), InfrastructureError)
    await worker.open(1)
    assert (await worker.run(Runner.describe, opened=True)).strategy == "react"
    await worker.close()


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")
def test_a_node_is_killed_in_mid_run_and_the_rollouts_are_those_of_a_local_run(tmp_path):
    tasks, out = write_sums(tmp_path / "tasks.jsonl", 60), tmp_path / "ray"
    with spawn("support.batch:solve", delay=0.05) as url, two_nodes() as nodes:
        flags = ["--base-url", url, "--sandbox", "local", "--concurrency", 2, "--ray", nodes.address]
        with start("run", tasks, "--out", out, *flags, env=nodes.env) as process:
            wait_for_lines(out, 16, process)
            nodes.kill_second()
            written = lines_written(out)
            said = process.stdout.read()
        assert process.returncode == 0, said
        repeated = stats(url)["requests"] - 3 * 60
        with Agent(base_url=url, tools=[python("local"), calculator]) as agent:
            generate(agent, tasks, tmp_path / "local")
    assert written < 60
    assert contents(out) == contents(tmp_path / "local")
    if not repeated:
        pytest.skip("the node was killed while it had no episode under way")
