"""How typed settings appear on the command line."""

from typing import Annotated

from cyclopts import Group, Parameter

Switch = Annotated[bool, Parameter(negative=())]

_HELP_ORDER = (
    "Training",
    "GRPO",
    "Labels",
    "Model",
    "Agent",
    "Search, APIs and MCP",
    "Tasks",
    "Environment",
    "Rewards",
    "Sampling and budgets",
    "Sandbox",
    "Strategy",
    "Concurrency",
    "API calls",
    "Advanced model options",
)
_GROUPS = {name: Group(name, sort_key=place) for place, name in enumerate(_HELP_ORDER)}


def group(name: str) -> Parameter:
    """Puts a flag under this heading of the help. A heading that is not in `_HELP_ORDER` comes last."""
    return Parameter(group=_GROUPS.get(name, name))


def flags(heading: str) -> Parameter:
    """Spreads the fields of a class of options over flags of their own."""
    return Parameter.combine(group(heading), Parameter(name="*", negative_iterable=(), negative_none=()))
