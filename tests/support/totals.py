"""One game, adding up to a target, as each kind of class and as a harness. It imports only what a sandbox has."""

import asyncio
import json
import zlib
from urllib.request import Request, urlopen

from workings import Observation

ADDED = []


class Replayed:
    def reset(self, target, **row):
        self.target, self.added = target, []

    def add(self, amount: int) -> str:
        """Add to the total."""
        self.added.append(amount)
        return f"Total {sum(self.added)}."

    def get_reward(self):
        return sum(self.added) == self.target


class Copied(Replayed):
    copyable = True


class Global(Replayed):
    def reset(self, target, **row):
        self.target, self.added = target, ADDED


class Async(Replayed):
    async def reset(self, target, **row):
        super().reset(target)

    async def add(self, amount: int) -> str:
        """Add to the total."""
        await asyncio.sleep(0)
        return super().add(amount)

    async def get_reward(self):
        return super().get_reward()


class Replying(Replayed):
    def get_reply(self, message):
        if self.target < 9 and self.get_reward():
            self.target = 9
            return "Reach 9."
        return None


class Stepwise:
    def reset(self, target, **row):
        self.target, self.total = target, 0

    def add(self, amount: int) -> Observation:
        """Add to the total."""
        self.total += amount
        reward = 0.5 if self.total <= self.target else 0
        return Observation(f"Total {self.total}.", reward=reward, done=self.total >= self.target)


def harness(messages, base_url, api_key):
    parameters = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    tools, total = [{"type": "function", "function": {"name": "add", "parameters": parameters}}], 0
    headers = {"authorization": f"Bearer {api_key}", "content-type": "application/json"}
    while True:
        body = json.dumps({"messages": messages, "tools": tools}).encode()
        with urlopen(Request(f"{base_url}/chat/completions", body, headers)) as reply:
            messages.append(said := json.load(reply)["choices"][0]["message"])
        if not said.get("tool_calls"):
            return said["content"]
        for call in said["tool_calls"]:
            total += json.loads(call["function"]["arguments"])["amount"]
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Total {total}."})


def blind(trajectory):
    """A scorer that knows nothing, so that a search picks wrong paths too."""
    return 0.5 + zlib.crc32(str([turn.text for turn in trajectory.turns]).encode()) % 50 / 100
