"""The game of `totals.py` in every kind of environment, and a scripted model that plays it on a token-exact server.

The model adds 1, and then what is missing. On one call in four it slips and adds 100 more, which cannot be undone. So a
rollout's own text says what reward it deserves, and which of its steps is the first bad one.
"""

import json
import random
import re
import shutil
from itertools import accumulate
from pathlib import Path

from support import ROOT
from support.workspaces import BASE

TARGETS = (3, 5)
SUM = "awk '{total += $1} END {print total}' added"
CLASSES = ("Copied", "Replayed", "Async", "Replying", "Stepwise")
WORKSPACES = ("files", "files-user", "bubblewrap", "docker")
KINDS = (*CLASSES, "sandboxed", "user", *WORKSPACES, "bfcl", "reasoning-gym", "openenv", "harness")
SCORED = ("best-of-n", "beam", "tree-of-thoughts", "mcts")

_TOTAL = re.compile(r'(?:Total |"total":|"result": )(\d+)')
_SLIP = "Oops."


def play(ask):
    text, slips = ask.text, random.Random(ask.body.get("seed")).random() < 0.25
    if "You are a person" in text:
        return "[END]" if "boxed" in text else re.search(r"Reach \d+\.", text)[0]
    begun = text.rpartition("<|im_start|>assistant\n")[2]
    return _turn(text.removesuffix(begun), slips or begun.startswith(_SLIP)).removeprefix(begun)


def _turn(text, slips):
    if "Do not answer yet" in text and "Which number?" not in text:
        return "1. Which number?"
    if puzzle := re.search(r"problem: (.*) =", text):
        terms = puzzle[1].replace("- ", "-").replace("+", "").split()
        return f"{_SLIP * slips}<answer>{sum(map(int, terms)) + slips}</answer>"
    target, total = int(re.findall(r"Reach (\d+)", text)[-1]), int([0, *_TOTAL.findall(text)][-1])
    if total >= target:
        return f"\\boxed{{{total}}}"
    amount = (target - total if total else 1) + 100 * slips
    calls = {
        "bash": {"command": f"echo {amount} >> added; echo Total $({SUM})"},
        "step": {"amount": amount},
        "add": {"a": total, "b": amount} if "Math API" in text else {"amount": amount},
    }
    name = next(name for name in calls if f'"name": "{name}"' in text)
    written = json.dumps({"name": name, "arguments": calls[name]})
    return f"{_SLIP * slips}\n<tool_call>\n{written}\n</tool_call>".lstrip()


def slipped(steps):
    return any(step.turn and _SLIP in step.turn.text for step in steps)


def sees_only_its_own_calls(leaf):
    """Whether each total that a path was shown is the sum of what that path had added."""
    results = [result for step in leaf.path() for result in step.results()]
    given = (call.arguments for call, _ in results)
    amounts = (each.get("amount") or each.get("b") or each["command"].split()[1] for each in given)
    return list(accumulate(map(int, amounts))) == [int(_TOTAL.search(seen.content)[1]) for _, seen in results]


def first_slip(trajectory):
    """Its place among the steps that get labels, or `None`."""
    turns = [step.turn for step in trajectory.leaf.reply() if step.turn]
    return next((index for index, turn in enumerate(turns) if _SLIP in turn.text), None)


def strategy_flags(name):
    breadth = "--candidates" if name in ("self-consistency", "best-of-n") else "--width"
    flags = ["--strategy", name, *([breadth, 2] if name in ("self-consistency", *SCORED) else [])]
    return [*flags, "--scorer", "totals.py:blind"] if name in SCORED else flags


def write_kind(kind, url, openenv=None):
    """Write a kind's files in the working folder, and give the arguments of `workings run` for it."""
    shutil.copy(ROOT / "tests/support/totals.py", "totals.py")
    if kind in ("bubblewrap", "docker"):
        for target in TARGETS:
            _write_harbor(Path("harbor", str(target)), target)
        return ["harbor", "--sandbox", "docker" if kind == "docker" else "local"]
    if kind == "reasoning-gym":
        return ["reasoning-gym:chain_sum", "--env", kind, "--limit", len(TARGETS)]
    Path("added").write_text("0\n")
    Path("tasks.jsonl").write_text("".join(json.dumps(_row(kind, target)) + "\n" for target in TARGETS))
    flags = {
        **{name: ["--env", f"totals.py:{name}"] for name in CLASSES},
        "sandboxed": ["--env", "totals.py:Global", "--env-sandbox", "--sandbox", "local"],
        "user": ["--env", "totals.py:Replayed", "--user-base-url", url],
        "files": ["--sandbox", "local"],
        "files-user": ["--sandbox", "local", "--user-base-url", url],
        "bfcl": ["--env", "bfcl"],
        "openenv": ["--env", openenv],
        "harness": ["--harness", "totals.py:harness"],
    }
    return ["tasks.jsonl", *flags[kind]]


def _row(kind, target):
    question = f"Reach {target}."
    workspace = {"files": ["added"], "test_command": f"test $({SUM}) = {target}"}
    rows = {
        "user": {"persona": question, "target": target},
        "harness": {"question": question, "answer": target},
        "files": {"question": question, **workspace},
        "files-user": {"persona": question, **workspace},
        "bfcl": {
            "id": f"sum-{target}",
            "turns": [question],
            "gold_calls": [["add(0, 1)", f"add(1, {target - 1})"]],
            "initial_config": {},
            "involved_classes": ["MathAPI"],
            "missed_function": {},
        },
    }
    return rows.get(kind, {"question": question, "target": target})


def _write_harbor(folder, target):
    files = {
        "instruction.md": f"Reach {target}.",
        "task.toml": f'[environment]\ndocker_image = "{BASE}"\nworkdir = "/app"\n',
        "tests/test.sh": f"#!/bin/bash\necho $(($({SUM}) + 0 == {target})) > /logs/verifier/reward.txt\n",
        "solution/solve.sh": f"#!/bin/bash\necho {target} > added\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
