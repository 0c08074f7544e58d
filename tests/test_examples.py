"""Runs each example in this process, against a scripted server whose answers repeat what the real tools gave."""

import json
import re
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from support.families import save_family
from support.server import Say, Server
from workings.common.blocking import run_blocking

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Gives what an example printed."""

    def run(name, script, *arguments, **options):
        server = run_blocking(Server(script, **options).__aenter__())
        stack.callback(lambda: run_blocking(server.stop()))
        monkeypatch.setenv("WORKINGS_BASE_URL", server.url)
        monkeypatch.setenv("WORKINGS_MODEL", server.model)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    with ExitStack() as stack:
        yield run


def calling(tool, /, **arguments):
    return Say(calls=[(tool, arguments)])


def relay(*calls, answer="{}"):
    """Make these calls, one a turn, then answer with the last result."""
    return lambda ask: calls[ask.turn] if ask.turn < len(calls) else answer.format(ask.messages[-1]["content"].strip())


def test_every_example_is_tested_and_listed():
    for path in EXAMPLES.glob("*.py"):
        assert f"test_{path.stem}" in globals()
        assert f"({path.name})" in (EXAMPLES / "README.md").read_text()


def test_quick_start(run):
    assert run("quick_start", relay(calling("python", code="487 * 36"))) == "17532\n"


def test_own_tools(run):
    calls = [calling("in_stock", item=item) for item in ("nut", "nuts", "bolts")]
    script = relay(*calls, calling("calculator", expression="1250 - 980"), answer='{{"item": "nuts", "pieces": {}}}')
    printed = run("own_tools", script)
    assert "-> We only stock bolts and nuts." in printed and "-> 1250" in printed
    assert printed.endswith("Order 270 nuts.\n")


def test_service(monkeypatch, tmp_path):
    from fastapi.testclient import TestClient

    def say(user, message):
        """Each message reaches a newly started service."""
        with TestClient(runpy.run_path(str(EXAMPLES / "service.py"))["app"]) as client:
            headers = {"Authorization": f"Bearer {user}-token"}
            return client.post("/conversations/1", json={"message": message}, headers=headers)

    def script(ask):
        return calling("orders") if ask.turn == 0 else ask.text.replace(" ", "_")

    monkeypatch.chdir(tmp_path)
    server = run_blocking(Server(script).__aenter__())
    monkeypatch.setenv("WORKINGS_BASE_URL", server.url)
    try:
        assert say("ann", "first").text.startswith('data: {"tool":"orders"}')
        assert say("bob", "other").text.endswith('data: {"stop_reason":"answer"}\n\n')
        assert "lamp" in server.requests[-1].text and "kettle" not in server.requests[-1].text
        say("ann", "second")
        assert all(word in server.requests[-1].text for word in ("first", "kettle", "second"))
        assert "lamp" not in server.requests[-1].text and say("eve", "hello").status_code == 401
    finally:
        run_blocking(server.stop())


def test_own_agent(run):
    assert run("own_agent", relay(calling("multiply", a=487, b=36))) == "right after 2 turns: 17532\n"


def test_rag(run):
    def script(ask):
        last = ask.messages[-1]
        return calling("search", query=last["content"], k=1) if last["role"] == "user" else last["content"]

    assert re.search(r"\[leave\].*28 days.*\[travel\].*repaid", run("rag", script), re.DOTALL)


def test_api_catalog(run):
    calls = calling("find_apis", query="vessel"), calling("call_api", name="getVessel", arguments={"name": "Grey Seal"})
    assert "2011" in run("api_catalog", relay(*calls))


def test_mcp_tools(run):
    assert run("mcp_tools", relay(calling("find_room", person="Ada"))) == "B12\n"


def test_sub_agents(run):
    inner, outer = relay(calling("calculator", expression="37 * 48.50")), relay(calling("accountant", request="Sum."))
    assert run("sub_agents", lambda ask: (inner if "Use the calculator" in ask.text else outer)(ask)) == "1794.5\n"


@pytest.mark.parametrize(("amount", "reply"), [(19.99, "Refunded 19.99"), (900, "The call was not run")])
def test_inside_langgraph(run, amount, reply):
    printed = run("inside_langgraph", relay(calling("refund", order=1042, amount=amount)))
    assert printed.startswith("Asked about: refund") and f"Reply: {reply}" in printed


def test_own_reward(run):
    printed = run("own_reward", relay(calling("calculator", expression="487 * 36"), answer="\\boxed{{{}}}"))
    assert printed.splitlines() == ["What is 487 * 36? reward 1.2"] * 2 + ["What is 52840 - 37965? reward 0.2"] * 2


def test_tree_search(run):
    def script(ask):
        code = "sum(n * n for n in range(101))" if ask.body["seed"] % 2 else "1 / 0"
        return relay(calling("python", code=code))(ask)

    assert re.fullmatch(r"338350\n[1-9]\d* other branches, \d+ tokens\n", run("tree_search", script))


@pytest.mark.model
def test_batch_on_vllm(run):
    def script(ask):
        return r"\boxed{17532}" if ask.body["seed"] % 2 else r"\boxed{0}"

    printed = run("batch_on_vllm", script, kind="vllm", model=SMALL_MODEL)
    assert re.fullmatch(r"\d+ tasks, accuracy [1-9]\d*%, exact tokens: True\n", printed)
    assert any(pq.read_table("out/grpo.parquet")["advantage"].to_pylist())


def save_model_that_says_four(folder):
    """With its layers silenced, a model sees only the last token: after a 4 it ends, and otherwise it writes one."""
    from support.tiny_models import tiny_model

    tokenizer = save_family("qwen2_5", folder)
    (four,), end = tokenizer.encode("4", add_special_tokens=False), tokenizer.eos_token_id
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "max_position_embeddings": 2048, "tie_word_embeddings": False}
    model = tiny_model(vocab_size=len(tokenizer), pad_token_id=None, eos_token_id=end, **shape).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_("norm" in name)
    model.model.embed_tokens.weight[:, 0] = 1
    model.model.embed_tokens.weight[four, 0] = -1
    model.lm_head.weight[four, 0], model.lm_head.weight[end, 0] = 5, -5
    model.save_pretrained(folder)


def test_training_cycle(run, tmp_path):
    save_model_that_says_four(tmp_path / "tiny")
    Path("tasks.csv").write_text("question,answer\n" + "".join(f"What is {n} + {4 - n}?,4\n" for n in range(4)))
    printed = run("training_cycle", [], "tasks.csv", "--model", "tiny")
    assert re.search(r"tiny: 100% right.*Training on 3 verified.*round-0/model: 100% right", printed, re.DOTALL)


def test_stockroom(run):
    rows = [json.loads(line) for line in run("stockroom", [], "--count", "5", "--requests", "2").splitlines()]
    assert [(len(row["later"]), len(row["reference"])) for row in rows] == [(1, 2)] * 5


def test_demo(run):
    def script(ask):
        last = ask.messages[-1]
        if last["role"] == "tool":
            return "Done."
        if "send" in last["content"]:
            return calling("ship", item="hooks", quantity=3)
        return calling("move", item="nails", bin=next(bins))

    bins = iter(["B2", "A1"] * 3)
    printed = run("demo", script)
    assert sorted(re.findall(r"reward +(\d)\n", printed)) == list("000111")
    assert printed.count("['3 hooks shipped', 'nails to A1']") == 3
    assert "is still ['3 hooks shipped']" in printed and printed.count("+0.91") == 3
