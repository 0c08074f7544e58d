"""The simulated model of the jobs, as a script for the tests' server. A fifth of its calls slip."""

import random
import re
from typing import Any

from support.server import Say


def reply(ask: Any) -> Any:
    tools = {tool["function"]["name"] for tool in ask.body["tools"]}
    slip = int(random.Random(f"{ask.body.get('seed')} {ask.turn}").random() < 0.2)
    return (keep_stock if "ship" in tools else mend_script if "bash" in tools else count)(ask, slip)


def count(ask: Any, slip: int) -> Any:
    """Two cells that share state, then an answer."""
    a, b, c = map(int, re.findall(r"\d+", ask.text)[:3])
    if ask.turn < 2:
        return Say(calls=[("python", {"code": (f"x = {a} * {b + slip}", f"print(x + {c + slip})")[ask.turn]})])
    return f"There are \\boxed{{{ask.messages[-1]['content'].strip()}}}."


def keep_stock(ask: Any, slip: int) -> Any:
    """One call for each request of the stockroom's customer, and then a word to them."""
    if (last := ask.messages[-1])["role"] == "tool":
        return "That is done."
    if order := re.search(r"send me (\d+) (\w+)", last["content"]):
        return Say(calls=[("ship", {"item": order[2], "quantity": int(order[1]) + slip})])
    item, bin = re.findall(r"put the (\w+) in bin (\w+)", last["content"])[0]
    return Say(calls=[("move", {"item": item, "bin": ("A1", "B2")[bin == "A1"] if slip else bin})])


def mend_script(ask: Any, slip: int) -> Any:
    """A look at the file, an edit, and then an answer."""
    wanted = int(re.findall(r"print (\d+)", ask.text)[0]) + slip
    commands = ("cat total.sh", f"sed -i s/0/{wanted}/ total.sh")
    return Say(calls=[("bash", {"command": commands[ask.turn]})]) if ask.turn < 2 else "It is mended."
