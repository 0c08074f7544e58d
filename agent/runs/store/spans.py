"""Pieces of a turn: the span that labels and annotations point at, and the paused steps that a search leaves."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

from workings.strategies.transcript import step_text
from workings.trace import Step

if TYPE_CHECKING:
    from workings.policies.template import ChatTemplate


@dataclass(frozen=True, slots=True)
class Span:
    """A recorded step, or one paragraph of it."""

    step: str
    """The step's id."""
    text: str
    """As `transcript.step_text` gives it."""
    tokens: int
    """How many of the step's sampled tokens it covers. A step's spans cover them in order."""


S = TypeVar("S", bound=Span)


def spans_of(step: Step, template: "ChatTemplate | None") -> Iterator[Span]:
    """A step's paragraphs as `workings label` cuts them. Without a template or token ids, the step stays whole."""
    if step.turn is None:
        return
    text, tokens, cuts = step_text(step), step.turn.tokens, [0]
    if template and tokens and step.parent:
        from workings.policies.reader import MessageReader

        cuts += MessageReader(template, step.parent, tokens.prompt).pauses(tokens.sampled)
        for start, end in pairwise(cuts):
            paragraph = template.tokenizer.decode(tokens.sampled[start:end]).strip()
            yield Span(step.id, paragraph, end - start)
            text = text.removeprefix(paragraph).lstrip()
    yield Span(step.id, text, step.turn.output_tokens - cuts[-1])


def located(spans: Iterable[S]) -> Iterator[tuple[S, range]]:
    """Each span with its place among its step's sampled tokens. One whose tokens were not counted takes one place."""
    ends: Counter[str] = Counter()
    for span in spans:
        start = ends[span.step]
        ends[span.step] += max(span.tokens, 1)
        yield span, range(start, ends[span.step])


def whole_turns(leaf: Step, *, in_context: bool = False) -> list[Step]:
    """The last step of each of the policy's messages, or of those in its context. Only the last can be unfinished."""
    steps = [step for step in (leaf.context() if in_context else leaf.path()) if step.turn]
    return [step for step in steps if not step.paused or step is steps[-1]]


def message_steps(step: Step) -> list[Step]:
    """The steps of the message that ends at this one."""
    return [*(step.parent.paused_steps() if step.parent else ()), step]
