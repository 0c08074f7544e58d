"""A real OpenEnv server on a loopback port that it prints.

Its arguments are `counter` or `shelf`, its capacity, and optionally the seconds that it waits for the answer to a ping.
"""

import socket
import sys

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Add(Action):
    """Add to the total."""

    amount: int


class Total(Observation):
    total: int
    target: int


class Counter(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, target=None):
        self.total, self.target = 0, target or 2 + seed % 50
        return Total(total=0, target=self.target, metadata={"hint": "for the trainer only"})

    def step(self, action):
        if action.amount < 0:
            raise ValueError("no going back")
        self.total += action.amount
        won, over = self.total == self.target, self.total >= self.target
        return Total(total=self.total, target=self.target, done=over, reward=float(won))


class Shelf(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def __init__(self):
        tools, self.books = FastMCP("shelf"), []

        @tools.tool
        def shelve(title: str) -> str:
            """Put a book on the shelf."""
            self.books.append(title)
            return ", ".join(self.books)

        super().__init__(tools)

    def reset(self, **_):
        return Observation()

    def _step_impl(self, action, **_):
        raise NotImplementedError

    async def step_async(self, action, **options):
        observation = await super().step_async(action, **options)
        observation.reward = 0 if observation.error else 0.5
        return observation


kinds = {"counter": (Counter, Add, Total), "shelf": (Shelf, CallToolAction, CallToolObservation)}
app = create_fastapi_app(*kinds[sys.argv[1]], max_concurrent_envs=int(sys.argv[2]))
listener = socket.create_server(("127.0.0.1", 0), backlog=512)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
ping_seconds = int(sys.argv[3]) if sys.argv[3:] else 2
config = uvicorn.Config(app, log_level="critical", ws_ping_interval=0.5, ws_ping_timeout=ping_seconds)
uvicorn.Server(config).run([listener])
