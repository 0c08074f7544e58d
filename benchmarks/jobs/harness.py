"""An outside agent with no framework and a tool that costs nothing, so that what is timed is its recording."""

import json
import re
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

TOOLS = [{"type": "function", "function": {"name": "python", "parameters": {"type": "object"}}}]
_opener = build_opener(ProxyHandler({}))


def solve(messages: list[Any], base_url: str, api_key: str) -> str:
    """Its tool reads the numbers in the simulated model's two cells, and runs no code."""
    headers, numbers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}, []
    while True:
        body = json.dumps({"messages": messages, "tools": TOOLS}).encode()
        with _opener.open(Request(f"{base_url}/chat/completions", body, headers)) as response:
            said = json.load(response)["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        (call,) = said["tool_calls"]
        numbers += map(int, re.findall(r"\d+", call["function"]["arguments"]))
        total = numbers[0] * numbers[1] + sum(numbers[2:])
        messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": str(total)}]
