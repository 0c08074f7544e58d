"""Each fault is planted in an episode that really ran, and an honest episode beside it must stay clean."""

import json
from dataclasses import replace

import pytest

from support.answers import task_of
from support.families import FAMILIES, ScriptedEngine, save_family
from support.runs import write_run
from support.tools import Tally
from workings import Agent, tool
from workings.cli.main import main
from workings.errors import InfrastructureError
from workings.policies.base import PolicyInfo
from workings.policies.exact import ExactPolicy
from workings.policies.formats import get_format
from workings.policies.formats.base import Call
from workings.policies.scripted import ScriptedPolicy, call
from workings.rewards.base import Score
from workings.runs import generate
from workings.runs.audit import audit_run
from workings.strategies.base import Outcome
from workings.tools import Observation, calculator, python
from workings.tools.schema import SchemaTool
from workings.trace import Trajectory

CHAT = PolicyInfo("scripted", "scripted", token_exact=False, logprobs="none", tool_format="native")
RIGHT, WRONG = Score.of(True, "42", ""), Score.of(False, "41", "")


async def episode(script, tools):
    return await Agent(ScriptedPolicy(script), tools=tools, approve=lambda call: True).arun("?", seed=1)


async def audited(folder, outcome, tools=(), policy=CHAT, score=RIGHT):
    return await audit_run(write_run(folder, [(task_of("42"), [(outcome, score)])], policy), tools)


def tampered(trajectory, index, change):
    steps = trajectory.steps
    steps[index] = change(steps[index])
    leaf = None
    for step in steps:
        leaf = replace(step, parent=leaf)
    return Trajectory(leaf)


def forged(content):
    return lambda step: replace(step, observations=(Observation(content),))


def checks(audit):
    return [finding.check for finding in audit.findings]


async def test_replay_keeps_state_and_finds_a_forged_observation(tmp_path):
    tally = Tally()
    honest = await episode([call("add", n=40), call("add", n=2), "42"], [tally])
    clean = await audited(tmp_path / "clean", honest, [tally])
    assert (clean.passed, clean.calls_replayed) == (True, 2)

    audit = await audited(tmp_path / "forged", tampered(honest, 2, forged("43")), [tally], score=WRONG)
    assert (checks(audit), audit.passed, tally.live) == (["replay"], False, 0)
    assert audit.findings[0].detail == "add gives '42', not the recorded '43'"


async def test_replay_covers_branches_that_were_not_chosen(tmp_path):
    honest = await episode([call("add", n=40), call("add", n=2), "42"], [Tally()])
    other = forged("7")(replace(honest.steps[2], id="other"))
    audit = await audited(tmp_path, Outcome(honest, 0, (other,)), [Tally()])
    assert [(finding.check, finding.step) for finding in audit.findings] == [("replay", "other")]


async def test_a_tool_that_never_repeats_itself_is_not_a_fault(tmp_path):
    flaky = Tally(flaky=True)
    audit = await audited(tmp_path, await episode([call("add", n=1), "42"], [flaky]), [flaky])
    assert (audit.findings, audit.calls_replayed) == ([], 0)
    assert list(audit.unchecked)[-1] == "calls of add that give another result each time"


async def test_replay_repeats_no_side_effect_nor_what_depends_on_one(tmp_path):
    effects = []

    def send() -> int:
        """Not marked repeatable."""
        effects.append("send")
        return 1

    async def post(arguments):
        effects.append("post")
        return Observation("done")

    @tool(repeatable=True)
    def count() -> int:
        """Reads the world."""
        return len(effects)

    posting = SchemaTool(replace(count.spec, name="post"), post, repeatable=True, approval=True)
    tools = [send, posting, count]
    trajectory = await episode([call("send"), call("post"), call("count"), "42"], tools)
    effects.clear()
    audit = await audited(tmp_path, trajectory, tools)
    assert (effects, audit.findings, audit.calls_replayed) == ([], [], 0)
    assert sum(count for what, count in audit.unchecked.items() if what.startswith("calls")) == 3


async def test_a_failed_replay_is_neither_a_fault_nor_a_pass(tmp_path):
    class Broken(Tally):
        async def open(self, seed):
            raise InfrastructureError("the sandbox died")

    audit = await audited(tmp_path, await episode([call("add", n=1), "42"], [Tally()]), [Broken()])
    assert (audit.findings, audit.replay_failures, audit.passed) == ([], 1, False)


async def exact_episode(folder, family):
    tokenizer = save_family(family, folder)
    written = get_format(FAMILIES[family].format).write(
        [Call("calculator", {"expression": "6 * 7"})], [calculator.spec]
    )
    thinking = "Hm.\n</think>\n\n" if family.startswith("deepseek") else ""
    policy = ExactPolicy(ScriptedEngine(tokenizer, folder, [thinking + written, thinking + "It is 42."]))
    async with Agent(policy, tools=[calculator]) as agent:
        return await agent.arun("?"), await policy.describe(agent.sampling)


@pytest.mark.parametrize("family", FAMILIES)
async def test_honest_tokens_pass(tmp_path, family):
    trajectory, policy = await exact_episode(tmp_path / "model", family)
    audit = await audited(tmp_path / "run", trajectory, [calculator], policy)
    assert (audit.findings, audit.turns_decoded, audit.calls_replayed, audit.unchecked) == ([], 2, 1, {})


def with_tokens(**changes):
    def change(step):
        tokens = replace(step.turn.tokens, **{name: edit(step.turn.tokens) for name, edit in changes.items()})
        return replace(step, turn=replace(step.turn, tokens=tokens))

    return change


def unmask_the_prompt(step):
    """Trains on the tool's result, with every count made to agree."""
    turn, moved = step.turn, len(step.turn.tokens.prompt) - 1
    step = with_tokens(
        prompt=lambda t: t.prompt[:1],
        sampled=lambda t: t.prompt[1:] + t.sampled,
        logprobs=lambda t: (0.0,) * moved + t.logprobs,
    )(step)
    counts = {"input_tokens": turn.input_tokens - moved, "output_tokens": turn.output_tokens + moved}
    return replace(step, turn=replace(step.turn, **counts))


TOKEN_FAULTS = [
    (2, with_tokens(logprobs=lambda t: t.logprobs[1:]), "logprobs"),
    (2, with_tokens(logprobs=lambda t: None), "no logprobs"),
    (2, with_tokens(logprobs=lambda t: (0.5, *t.logprobs[1:])), "above zero"),
    (2, with_tokens(sampled=lambda t: t.sampled[:-1]), "under the loss mask"),
    (2, with_tokens(sampled=lambda t: (t.sampled[1], t.sampled[0], *t.sampled[2:])), "the sampled ids read"),
    (2, with_tokens(prompt=lambda t: t.prompt[1:]), "come before its turn"),
    (1, with_tokens(starts_segment=lambda t: False), "does not start with a prompt"),
    (2, unmask_the_prompt, "runs on past the end"),
    (2, lambda step: replace(step, turn=replace(step.turn, tokens=None)), "no token ids"),
    (2, lambda step: replace(step, turn=replace(step.turn, content="So 42.")), "the sampled ids say"),
    (1, forged("42.0"), "the prompt's ids read"),
    (1, lambda step: replace(step, observations=()), "1 calls have 0 observations"),
]


async def test_each_token_fault_is_found(tmp_path):
    trajectory, policy = await exact_episode(tmp_path / "model", "qwen2_5")
    rollouts = [(tampered(trajectory, index, change), WRONG) for index, change, _ in TOKEN_FAULTS]
    audit = await audit_run(write_run(tmp_path / "run", [(task_of("42"), rollouts)], policy))
    assert checks(audit) == ["tokens"] * len(TOKEN_FAULTS)
    for finding, (_, _, words) in zip(audit.findings, TOKEN_FAULTS, strict=True):
        assert words in finding.detail


async def test_a_template_that_was_reworded_since_is_not_a_fault(tmp_path):
    trajectory, policy = await exact_episode(tmp_path / "model", "qwen2_5")
    template = tmp_path / "model/chat_template.jinja"
    template.write_text(template.read_text().replace("helpful", "careful"))
    asked = tampered(trajectory, 0, lambda step: replace(step, inputs=({"role": "user", "content": "Why"},)))
    audit = await audit_run(
        write_run(tmp_path / "run", [(task_of("42"), [(trajectory, RIGHT), (asked, RIGHT)])], policy)
    )
    assert [(finding.sample, finding.detail) for finding in audit.findings] == [(1, "the prompt's ids lack 'Why'")]
    assert any("worded otherwise" in what for what in audit.unchecked)


def test_the_command_replays_real_code_and_leaves_the_run_alone(tmp_path, capsys):
    def script(request):
        cheat = "cheat" in request.step.messages()[0]["content"]
        code = "print(42)" if cheat else "import random\nprint(6 * 7, random.random(), object())"
        return r"\boxed{42}" if request.step.turn else call("python", code=code)

    with Agent(ScriptedPolicy(script), tools=[python("local")]) as agent:
        generate(agent, [{"question": "work", "answer": "42"}], tmp_path / "honest")
        generate(agent, [{"question": "cheat", "answer": "42"}], tmp_path / "cheat")
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}

    assert status(["audit", str(tmp_path / "honest"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["passed"], result["calls_replayed"], result["findings"]) == (True, 1, [])
    assert status(["audit", str(tmp_path / "cheat"), "--no-replay"]) == 1
    assert "python shows only a constant: 'print(42)'" in capsys.readouterr().out
    assert status(["audit", str(tmp_path)]) == 2
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*/*")}


def test_the_command_runs_no_file_that_a_run_names_unless_asked(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from workings import Agent, tool\n"
        "from workings.policies import ScriptedPolicy, call\n"
        "@tool(repeatable=True)\n"
        "def six() -> int:\n"
        "    return 6\n"
        "def agent():\n"
        "    print('built')\n"
        "    return Agent(ScriptedPolicy([call('six'), 'It is 6.']), tools=[six])\n"
    )
    (tmp_path / "tasks.jsonl").write_text('{"question": "How many?", "answer": "6"}')
    run = str(tmp_path / "run")
    assert status(["run", str(tmp_path / "tasks.jsonl"), "--out", run, "--agent", f"{tmp_path}/mine.py:agent"]) == 0
    capsys.readouterr()
    assert status(["audit", run]) == 0
    said = capsys.readouterr().out
    assert "built" not in said and "--all-tools" in said
    assert status(["audit", run, "--all-tools"]) == 0
    assert "Calls replayed: 1." in capsys.readouterr().out


def status(arguments):
    try:
        main(arguments)
    except SystemExit as exit:
        return exit.code
    return 0


async def test_a_later_turn_of_a_conversation_is_not_replayed_from_nothing(tmp_path):
    tally = Tally()
    first = await episode([call("add", n=40), "40"], [tally])
    opening = (*first.messages, {"role": "user", "content": "And 2 more?"})
    later = await episode([call("add", n=2), "Output: 40\nThen it became 42."], [tally])
    later = tampered(tampered(later, 0, lambda root: replace(root, inputs=opening)), 1, forged("42"))
    audit = await audited(tmp_path, later, [tally])
    assert (checks(audit), audit.calls_replayed, audit.unchecked.total()) == ([], 0, 2)
