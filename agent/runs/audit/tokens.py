"""Checks that stored token ids say what the stored text says.

The loss mask is 1 at sampled ids and 0 at prompt ids. So it is right exactly when the sampled ids are the model's
message and nothing more, and the prompt ids are the template's rendering of everything else.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from workings.policies.base import PolicyInfo
from workings.policies.draft import Draft
from workings.policies.template import ChatTemplate
from workings.runs.audit.findings import Audit, Flag, excerpt
from workings.trace import Step, StopReason, Tokens, Turn

# Some templates write today's date into the system message.
_DATE = re.compile(r"\d{1,2} [A-Z][a-z]+ \d{4}|\d{4}-\d\d-\d\d|[A-Z][a-z]+ \d{1,2}, \d{4}")


def check_tokens(steps: list[Step], policy: PolicyInfo, template: ChatTemplate | None, audit: Audit) -> Flag | None:
    """The first inconsistency among a tree's steps, which come parents first."""
    lengths: dict[str | None, int] = {None: 0}
    for step in steps:
        before = lengths[step.id] = lengths[step.parent.id if step.parent else None]
        turn = step.turn
        if turn is None:
            continue
        if len(step.observations) != len(turn.calls) and (
            step.observations or step.stop_reason is not StopReason.TOOL_CALLS
        ):
            return Flag("tokens", step.id, f"{len(turn.calls)} calls have {len(step.observations)} observations")
        if turn.tokens is None:
            if policy.token_exact:
                return Flag("tokens", step.id, "a turn has no token ids, though the policy is token-exact")
            continue
        before = 0 if turn.tokens.starts_segment else before
        lengths[step.id] = before + len(turn.tokens.prompt) + len(turn.tokens.sampled)
        problem = next(_miscounts(turn, turn.tokens, before, policy), None)
        if template and step.parent and not problem:
            problem = next(_misreadings(turn, turn.tokens, step.parent, template), None)
            audit.turns_decoded += 1
        if problem:
            return Flag("tokens", step.id, problem)
    return None


def _miscounts(turn: Turn, tokens: Tokens, before: int, policy: PolicyInfo) -> Iterator[str]:
    if not before and not (tokens.starts_segment and tokens.prompt):
        yield "a sequence does not start with a prompt"
    if not all(0 <= id < 2**32 for id in (*tokens.prompt, *tokens.sampled)):
        yield "a token id is out of range"
    if len(tokens.sampled) != turn.output_tokens:
        yield f"{turn.output_tokens} tokens were sampled, and {len(tokens.sampled)} are under the loss mask"
    if before + len(tokens.prompt) != turn.input_tokens:
        yield f"the model read {turn.input_tokens} tokens, and {before + len(tokens.prompt)} come before its turn"
    if tokens.logprobs is None:
        if policy.logprobs != "none":
            yield "a turn has no logprobs"
    elif len(tokens.logprobs) != len(tokens.sampled):
        yield f"{len(tokens.sampled)} sampled ids have {len(tokens.logprobs)} logprobs"
    elif not all(logprob <= 1e-4 for logprob in tokens.logprobs):
        yield "a logprob is above zero"


def _misreadings(turn: Turn, tokens: Tokens, parent: Step, template: ChatTemplate) -> Iterator[str]:
    if not template.stop_ids.isdisjoint(tokens.sampled[:-1]):
        yield "the loss mask runs on past the end of the model's turn"
    read = Draft(template, parent, tokens.prompt).turn(tokens, turn.finish, turn.input_tokens)
    if read.text != turn.text:
        yield f"the sampled ids read {_difference(read.text, turn.text)}"
    if read.content != turn.content:
        yield f"the sampled ids say {_difference(read.content, turn.content)}"
    if [(call.name, call.arguments) for call in read.calls] != [(call.name, call.arguments) for call in turn.calls]:
        yield "the sampled ids hold other calls than those recorded"
    expected = template.prompt(parent).new
    if tokens.prompt != expected:
        stored, wanted = (template.tokenizer.decode(ids) for ids in (tokens.prompt, expected))
        if stored == wanted:
            yield "the prompt has the right text in other ids"
        elif _DATE.sub("", stored) != _DATE.sub("", wanted):
            yield f"the prompt's ids read {_difference(stored, wanted)}"


def _difference(found: str, wanted: str) -> str:
    same = sum(1 for _ in takewhile(bool, map(str.__eq__, found, wanted)))
    start = max(0, same - 20)
    return f"{excerpt(found[start : start + 80])} where the record has {excerpt(wanted[start : start + 80])}"
