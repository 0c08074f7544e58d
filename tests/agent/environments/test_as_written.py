"""Classes as people write them: with decorators, helpers, postponed annotations and methods that go wrong."""

from __future__ import annotations

import functools
import signal
import sqlite3
import threading
from typing import TYPE_CHECKING

import pytest
from pydantic import BaseModel

from workings import Agent, InfrastructureError, Observation, UsageError, tool
from workings.common.loading import load
from workings.environments import sandboxed
from workings.policies import ScriptedPolicy, call
from workings.runs import Layout, generate, read_tasks

if TYPE_CHECKING:
    from decimal import Decimal

PLAY = ScriptedPolicy([call("guess", number=7), r"\boxed{7}"])
SHELF = """
import dataclasses, enum
Size = enum.Enum("Size", {"BIG": "big"})
Jar = dataclasses.make_dataclass("Jar", ["size"])
class Shelf:
    def reset(self): pass
    def look(self): return {"jars": [Jar(Size.BIG)], "best": Size.BIG}
"""


def logged(method):
    return functools.wraps(method)(lambda *args, **kwargs: method(*args, **kwargs))


def judged(won):
    return Observation("Noted.", reward=float(won), done=True)


class Game:
    def reset(self, target: int):
        self.target = target


class Decorated(Game):
    @logged
    def guess(self, number: int):
        return Observation("Noted.", reward=float(number == self.target), done=True)


class Marked(Game):
    guess = tool(Decorated.guess.__wrapped__)


class Helped(Game):
    def guess(self, number: int):
        return judged(number == self.target)


class Indirect(Game):
    def guess(self, number: int):
        return Observation("Noted.", False, True, float(number == self.target), True)


class Declared(Indirect):
    scored_by_steps = True


def outcomes(agent, tasks, folder):
    return [(record.status, record.reward) for record in generate(agent, tasks, folder).records()]


@pytest.mark.parametrize("game", [Decorated, Marked, Helped, Declared])
def test_a_game_is_scored_by_its_steps_and_not_by_a_column_that_looks_like_an_answer(game, tmp_path):
    assert outcomes(Agent(PLAY, env=game), [{"prompt": "Play.", "target": 7}], tmp_path) == [("right", 1)]


def test_a_game_that_shows_itself_only_as_it_runs_is_not_scored_in_two_ways(tmp_path):
    """A rollout that did not play would otherwise earn the reward by naming the target."""
    with pytest.raises(UsageError, match="scored_by_steps = True"):
        outcomes(Agent(PLAY, env=Indirect), [{"prompt": "Play.", "target": 7}], tmp_path)


def test_text_in_a_column_is_read_as_the_type_that_reset_names():
    class Typed(Helped):
        def reset(self, target: int, bins: list[str], hard: bool, code: str, price: Decimal):
            self.target, self.given = target, (target, bins, hard, code, price)

    row = {"target": "7", "bins": '["a"]', "hard": "FALSE", "code": "007", "price": "1.50"}
    assert Agent(PLAY, env=Typed).run("Play.", columns=row).env.given == (7, ["a"], False, "007", "1.50")
    with pytest.raises(UsageError, match="takes target: int, not 'seven'"):
        Agent(PLAY, env=Typed).run("Play.", columns=row | {"target": "seven"})


def test_a_spreadsheets_headings_and_empty_cells_fill_the_parameters_that_were_meant(tmp_path):
    class Typed(Helped):
        def reset(self, target: int = 0, max_tries: int | None = None, bins: list[str] = (), price: float = 2.5, **row):
            self.target, self.given = target, (target, max_tries, bins, price, row.keys() - {"seed"})

    (tmp_path / "t.csv").write_text("""Target,Max Tries,bins,price,Note\n7,3,"['a', 'b']",,x\n""")
    (task,) = read_tasks(tmp_path / "t.csv", Layout(environment=True))
    assert Agent(PLAY, env=Typed).run("Play.", columns=task.columns).env.given == (7, 3, ["a", "b"], 2.5, {"Note"})


def test_partial_credit_that_adds_up_to_1_is_right(tmp_path):
    class Credit(Game):
        def get_reward(self):
            return 0.7 + 0.2 + 0.1

    assert outcomes(Agent(PLAY, env=Credit), [{"prompt": "Play.", "target": 7}], tmp_path) == [("right", 1)]


def test_a_pydantic_model_offers_only_its_own_methods_whatever_they_return():
    class Secret(BaseModel):
        target: int

        def guess(self, number: int) -> Decimal:
            return number - self.target

    trajectory = Agent(PLAY).run("Play.", env=Secret(target=7))
    assert [spec.name for spec in trajectory.leaf.origin.tools] == ["guess"]
    assert trajectory.messages[2]["content"] == "0"


@pytest.mark.parametrize("needs", ["sqlite", "signal"])
def test_a_call_on_the_wrong_thread_is_not_the_models_mistake(needs):
    connection = sqlite3.connect(":memory:")

    class Bound:
        def guess(self, number: int):
            return connection.execute("select 1") if needs == "sqlite" else signal.signal(signal.SIGALRM, print)

    with pytest.raises(InfrastructureError, match=r"Bound\.guess ran on a thread"):
        Agent(PLAY).run("Play.", env=Bound())
    connection.close()


@pytest.mark.parametrize("method", ["reset", "get_reply"])
def test_a_method_that_hangs_is_given_up(method, monkeypatch):
    monkeypatch.setattr("workings.environments.objects.METHOD_SECONDS", 0.05)
    over = threading.Event()

    async def reset(self):
        pass

    hung = type("Hung", (), {"reset": reset, method: lambda self, message=None: over.wait()})
    with pytest.raises(InfrastructureError, match=f"Hung.{method} took more than"):
        Agent(ScriptedPolicy(["Hello."]), env=hung).run("Hello.")
    over.set()


def test_a_result_reads_the_same_in_a_sandbox(tmp_path):
    (tmp_path / "shelf.py").write_text(SHELF)
    shelf = load(f"{tmp_path}/shelf.py:Shelf")
    for env in (shelf, sandboxed(shelf, "local")):
        with Agent(ScriptedPolicy([call("look"), "Done."]), env=env) as agent:
            assert agent.run("Look.").messages[2]["content"] == '{"jars":[{"size":"big"}],"best":"big"}'
