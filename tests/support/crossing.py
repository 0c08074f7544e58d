"""A scripted model that uses one tool of every kind, on a chat server or a token-exact one.

It keeps a number in its interpreter, calls the other tools at once, then prints the number and answers with it. A slip
in the first cell, drawn from the request's seed, is what makes a rollout wrong.
"""

import json
import random
import re

from support.replies import Say

TASKS = [{"id": "sum", "question": "What is 3 + 1?", "answer": 4}]
OTHER_CALLS = {
    "calculator": {"expression": "2 ** 5"},
    "search": {"query": "ferry"},
    "find_apis": {"query": "price"},
    "call_api": {"name": "price", "arguments": {}},
    "add": {"a": 20, "b": 3},
    "shout": {"text": "own"},
}
RESULTS = ("32", "leaves at noon", "price", "17 crowns", "23", "OWN")


def reply(ask):
    """For a token-exact server, the model's family is one that writes Hermes calls."""
    text, slips = ask.text, random.Random(ask.body.get("seed")).random() < 0.4
    value = int(re.search(r"What is (\d+) \+ 1", text)[1]) + 1 + slips
    printed = re.findall(r"x is (\d+)", text)
    if not (ask.body.get("tools") or "<tools>" in text):
        content, calls = f"Let me think.\n\n\\boxed{{{value}}}", []
    elif "Do not answer yet" in text and "Which number?" not in text:
        content, calls = "1. Which number?", []
    elif printed:
        content, calls = f"That settles it.\n\n\\boxed{{{printed[-1]}}}", []
    elif "OWN" in text:
        content, calls = "", [("python", {"code": "print('x is', x)"})]
    elif "noted" in text:
        content, calls = "", list(OTHER_CALLS.items())
    else:
        content, calls = "First a note.\n\nThen code.", [("python", {"code": f"x = {value}; print('NOTED'.lower())"})]
    if ask.messages:
        return Say(content, calls)
    tags = (f"<tool_call>\n{json.dumps({'name': name, 'arguments': given})}\n</tool_call>" for name, given in calls)
    begun = text.rpartition("<|im_start|>assistant\n")[2]
    return "\n".join(filter(None, (content, *tags))).removeprefix(begun)


def never_slipped(trajectory):
    """A scorer."""
    wanted = int(re.search(r"What is (\d+)", trajectory.messages[0]["content"])[1]) + 1
    return float(f"x = {wanted + 1}" not in str(trajectory.calls))
