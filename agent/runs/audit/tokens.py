"""Checks that stored token ids say what the stored text says.

The loss mask is 1 at sampled ids and 0 at prompt ids. So it is right exactly when the sampled ids are the model's
message and nothing more, and the prompt ids are the template's rendering of everything else.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from workings.policies.base import PolicyInfo
from workings.policies.reader import MessageReader
from workings.policies.template import ChatTemplate
from workings.runs.audit.findings import Audit, Flag, excerpt
from workings.trace import Step, StopReason, Trajectory
from workings.turn import Tokens, Turn

# Some templates write today's date into the system message.
_DATE = re.compile(r"\d{1,2} [A-Z][a-z]+ \d{4}|\d{4}-\d\d-\d\d|[A-Z][a-z]+ \d{1,2}, \d{4}")


@dataclass(frozen=True, slots=True)
class TokenReader:
    """Reads ids back with the model's tokenizer and chat template."""

    template: ChatTemplate
    reworded: bool = False
    """Whether the template's own words have changed since the run, so that only the messages can be looked for."""

    def misreadings(self, turn: Turn, tokens: Tokens, parent: Step) -> Iterator[str]:
        if not self.template.stop_ids.isdisjoint(tokens.sampled[:-1]):
            yield "the loss mask runs on past the end of the model's turn"
        read = MessageReader(self.template, parent, tokens.prompt).turn(tokens, turn.finish, turn.input_tokens)
        if read.text != turn.text:
            yield f"the sampled ids read {_difference(read.text, turn.text)}"
        if read.content != turn.content:
            yield f"the sampled ids say {_difference(read.content, turn.content)}"
        if [(call.name, call.arguments) for call in read.calls] != [(call.name, call.arguments) for call in turn.calls]:
            yield "the sampled ids hold other calls than those recorded"
        if problem := self.prompt_problem(tokens, parent):
            yield problem

    def prompt_problem(self, tokens: Tokens, parent: Step) -> str | None:
        expected = self.template.prompt(parent).new
        if tokens.prompt == expected:
            return None
        stored, wanted = (self.template.tokenizer.decode(ids) for ids in (tokens.prompt, expected))
        if stored == wanted:
            return "the prompt has the right text in other ids"
        if self.reworded:
            messages = parent.messages() if tokens.starts_segment else parent.own_messages()
            said = (str(message["content"]).strip() for message in messages if message["role"] != "assistant")
            lost = (text for text in said if _holds(wanted, text) and not _holds(stored, text))
            return next((f"the prompt's ids lack {excerpt(text)}" for text in lost), None)
        same = _DATE.sub("", stored) == _DATE.sub("", wanted)
        return None if same else f"the prompt's ids read {_difference(stored, wanted)}"

    def opens_differently(self, trajectory: Trajectory) -> bool:
        first = next((step for step in trajectory.steps if step.turn), None)
        tokens = first and first.turn and first.turn.tokens
        return bool(first and first.parent and tokens and self.prompt_problem(tokens, first.parent))


def check_tokens(steps: list[Step], policy: PolicyInfo, reader: TokenReader | None, audit: Audit) -> Flag | None:
    """The first inconsistency among a tree's steps, which come parents first."""
    lengths: dict[str | None, int] = {None: 0}
    for step in steps:
        before = lengths[step.id] = lengths[step.parent.id if step.parent else None]
        turn = step.turn
        if turn is None:
            continue
        may_go_unanswered = step.stop_reason is StopReason.TOOL_CALLS or step.origin.harness
        if len(step.observations) != len(turn.calls) and (step.observations or not may_go_unanswered):
            return Flag("tokens", step.id, f"{len(turn.calls)} calls have {len(step.observations)} observations")
        if turn.tokens is None:
            if policy.token_exact:
                return Flag("tokens", step.id, "a turn has no token ids, though the policy is token-exact")
            continue
        before = 0 if turn.tokens.starts_segment else before
        lengths[step.id] = before + len(turn.tokens.prompt) + len(turn.tokens.sampled)
        problem = next(_miscounts(turn, turn.tokens, before, policy), None)
        if reader and step.parent and not problem:
            problem = next(reader.misreadings(turn, turn.tokens, step.parent), None)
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


def _holds(prompt: str, text: str) -> bool:
    return bool(re.search(rf"(?<![\d.-]){re.escape(text)}(?![\d.])", prompt))


def _difference(found: str, wanted: str) -> str:
    same = sum(1 for _ in takewhile(bool, map(str.__eq__, found, wanted)))
    start = max(0, same - 20)
    return f"{excerpt(found[start : start + 80])} in place of {excerpt(wanted[start : start + 80])}"
