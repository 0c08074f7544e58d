"""What a trajectory votes for. Self-consistency and the report's maj@k both ask here, so they count one election."""

import re
from collections.abc import Hashable
from contextlib import suppress

from workings.rewards.claims import NoAnswer, claims, visible
from workings.rewards.code.solution import python_blocks
from workings.rewards.code.syntax import try_parse, unparse
from workings.rewards.maths import vote_key
from workings.rewards.maths.extract import stated_answers
from workings.rewards.text import in_prose
from workings.task import question_in
from workings.trace import FINISHED, StopReason, Trajectory

_PROGRAM = re.compile(r"^(?:async def|def|class) |\binput\(|\bstdin\b", re.M)
_NAME = re.compile(r"\(?[A-J][).] .*|(?:[A-Z][a-z]+ )+\d+")
"""An option or a name, such as "Apollo 11", whose number alone is not the answer."""


def ballot(trajectory: Trajectory) -> Hashable:
    """The calls that it ended on, its program, or its final answer. `None` is an abstention. No key has a say."""
    message, stated, told = trajectory.answer or "", [], None
    with suppress(NoAnswer):
        stated = claims(text := visible(message))
        told = None if stated or re.search(r"\d", text) else in_prose(text, question_in(trajectory.messages))
        told = told or ", ".join(dict.fromkeys(stated_answers(text, stated)))
    # In a world, "Done." says nothing. Unless an answer is stated, what counts is what was done.
    acted = trajectory.leaf.origin.world_seed is not None and trajectory.stop_reason in FINISHED and trajectory.calls
    if (acted and not stated) or trajectory.stop_reason in (StopReason.TOOL_CALLS, StopReason.DONE):
        return tuple(sorted(repr((call.name, sorted(call.arguments.items()))) for call in trajectory.calls))
    if not message:
        return None
    blocks = [block for block in python_blocks(message) if _PROGRAM.search(block)]
    if blocks and not stated:  # Comments and layout do not make another program.
        return tuple(unparse(tree.body) if (tree := try_parse(block)) else block for block in blocks)
    if len(stated) == 1 and _NAME.fullmatch(name := stated[0].text.strip("* ")):
        return vote_key(name)
    return vote_key(told or message.strip())
