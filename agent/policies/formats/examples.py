"""The worked examples of the `code_fence` format.

Small models follow an example far better than an instruction. So each is asked as a real question is, and all are
answered in one fixed phrase.
"""

from typing import NamedTuple

from workings.policies.formats.base import Call
from workings.tools.base import ToolSpec


class Example(NamedTuple):
    question: str
    call: Call
    result: str
    answer: str


def _function(name: str, parameter: str, description: str) -> ToolSpec:
    return ToolSpec(name, description, {"properties": {parameter: {"type": "string"}}, "required": [parameter]})


LOOK_UPS = {
    _function("capital", "country", "Find a country's capital."): Example(
        "What is the capital of Peru?", Call("capital", {"country": "Peru"}), "Lima", "Lima"
    ),
    _function("look_up", "topic", "Read an encyclopedia."): Example(
        "Who wrote Emma?", Call("look_up", {"topic": "author of Emma"}), "Jane Austen", "Jane Austen"
    ),
}
"""Each with the made-up function that it uses, since we cannot know a true result of the user's."""


def sums(tool: str, parameter: str) -> list[Example]:
    """Word problems solved with `python` or with `calculator`."""
    boxed = "\n\nPut your final answer in \\boxed{}."
    jars = "bought = 7 * 24\nleft = bought - 5\nprint(left)" if tool == "python" else "7 * 24 - 5"
    lamp = "lamp = 18\ndesk = lamp / 2\nprint(lamp + desk)" if tool == "python" else "18 + 18 / 2"
    return [
        Example(
            "A crate holds 24 jars. Mia buys 7 crates and breaks 5 jars. How many jars are left?" + boxed,
            Call(tool, {parameter: jars}),
            "163",
            r"\boxed{163}",
        ),
        Example(
            "A lamp costs $18 and a desk costs half as much. What do they cost together?" + boxed,
            Call(tool, {parameter: lamp}),
            "27.0" if tool == "python" else "27",
            r"\boxed{27}",
        ),
    ]
