import pytest

from workings import Agent, InfrastructureError, as_tool
from workings.policies import ScriptedPolicy, call
from workings.tools import calculator


def boss(helper):
    return Agent(ScriptedPolicy([call("helper", request="6*7?"), "Done."]), tools=[as_tool(helper, "helper", "Helps.")])


def test_the_answer_is_the_observation_and_a_seed_decides_it():
    agent = boss(Agent(ScriptedPolicy(lambda request: f"{request.step.inputs[0]['content']} {request.seed}")))
    first, second = (agent.run("Go.", seed=1).messages[2]["content"] for _ in range(2))
    assert first.startswith("6*7? ") and first == second


def test_a_spent_budget_is_an_error_observation():
    helper = Agent(ScriptedPolicy([call("calculator", expression="1")]), tools=[calculator], max_steps=1)
    (result,) = boss(helper).run("Go.").steps[1].observations
    assert result.error and "max_steps" in result.content


def test_a_failure_stays_a_failure():
    def down(request):
        raise InfrastructureError("The server is down.")

    with pytest.raises(InfrastructureError):
        boss(Agent(ScriptedPolicy(down))).run("Go.")


@pytest.mark.parametrize(
    ("options", "repeatable"),
    [
        ({"tools": [calculator]}, True),
        ({"tools": [calculator, lambda: None]}, False),
        ({"tools": [calculator], "approve": lambda call: True}, False),
    ],
)
async def test_it_is_repeatable_only_if_nothing_inside_has_effects(options, repeatable):
    (helper,) = await as_tool(Agent(ScriptedPolicy([]), **options), "helper", "Helps.").tools()
    assert helper.repeatable is repeatable
    assert helper.spec.parameters["properties"]["request"]["description"]
    assert await helper.prepare() == {"helper.model": "scripted"}
