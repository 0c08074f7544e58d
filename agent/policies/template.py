"""Prompts from the model's own chat template, by one mechanism for every family.

The first prompt is rendered whole. After a turn, only the new messages are rendered, behind a short stand-in for the
history. If the stand-in comes out as it went in, what follows it is appended to the sampled ids. If the template
rewrote it, as by dropping its thinking, the whole conversation is rendered again and starts a new segment.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from jinja2 import TemplateError

from workings.errors import UsageError
from workings.policies.formats import ToolFormat
from workings.policies.formats.thinking import ANY_END, left_open, starting
from workings.policies.habits import ANSWER, CALL, QUESTION, SAID, THOUGHT, TemplateHabits, calling
from workings.policies.messages import one_call_each, strictly_alternating, tidy, without_system
from workings.policies.options import NO_OPTIONS, RequestOptions
from workings.policies.tokenizer import ChatTokenizer
from workings.tools.base import ToolSpec
from workings.trace import Step
from workings.turn import Message, ToolCall, Turn

Tools = tuple[ToolSpec, ...]

_END_OF_THINKING = re.compile(ANY_END)


@dataclass(frozen=True, slots=True)
class PromptIds:
    """The ids to sample after: `earlier`, which the steps already hold, then `new`."""

    earlier: list[int]
    new: tuple[int, ...]


class ChatTemplate:
    """Refuses a template whose replies cannot be read back. With no `format`, that includes its tool calls."""

    def __init__(
        self, tokenizer: ChatTokenizer, format: ToolFormat | None = None, options: RequestOptions = NO_OPTIONS
    ) -> None:
        self.tokenizer = tokenizer
        self._habits = habits = TemplateHabits(tokenizer, options)
        self.stop_ids, self.may_think = habits.stop_ids, habits.may_think
        self.arguments = habits.arguments
        self.thinking_end = tokenizer.controls.get(habits.marks.end, -1)
        self.format = format or habits.format()
        self.native = self.format is habits.own_format
        """Whether the template itself describes the tools and writes their results."""
        self._opening = lru_cache(maxsize=256)(self._render_opening)
        self._escaped = lru_cache(maxsize=256)(self._escape_tools)

    def prompt(self, step: Step) -> PromptIds:
        """The prompt for the turn after a step. All that it knows of the episode comes from the steps."""
        if step.parent is None:
            return PromptIds([], self._opening(_Opening(step.origin.group, step.origin.tools, step)))
        last, news = step, list[Message]()
        while last.turn is None and last.parent and not last.new_context:
            last, news = last.parent, [*last.inputs, *news]
        if last.turn and (segment := _segment(last)):
            earlier = _ids(segment)
            news = last.own_messages()[1:] + news
            if last.paused and not news:
                return PromptIds(earlier, ())
            if news and (new := self._bridge(segment, news, step.origin.tools)):
                # The model's own end of turn stands in for the template's. Without one, the template's is added.
                return PromptIds(earlier, new[1:] if earlier[-1] in self.stop_ids else new)
        return PromptIds([], self.render(step.messages(), step.origin.tools))

    def render(self, messages: Sequence[Message], tools: Tools) -> tuple[int, ...]:
        """The ids of a whole conversation, up to where the model replies."""
        specs = self._escaped(tools)
        habits, messages = self._habits, [self.tokenizer.escape(tidy(message)) for message in messages]
        if not self.native:
            messages = self.format.present(messages, specs)
        messages = [self._adapted(message, specs) for message in messages]
        if not habits.keeps_system:
            messages = without_system(messages)
        if not habits.takes_parallel:
            messages = one_call_each(messages)
        schemas = [spec.as_openai() for spec in specs] if self.native and specs else None
        try:
            try:
                text = self.tokenizer.render(messages, schemas, **habits.arguments)
            except TemplateError:
                text = self.tokenizer.render(strictly_alternating(messages), schemas, **habits.arguments)
        except (TemplateError, TypeError) as error:
            raise UsageError(f"The model's chat template refuses this conversation: {error}") from error
        return self.tokenizer.encode(text)

    def reply_ids(self, message: Message, tools: Tools) -> list[int]:
        """What the model would sample to write a message, through its end-of-turn token."""
        habits, opening = self._habits, self._habits.questions[False]
        message = self.tokenizer.escape(tidy(message))
        message = message if self.native else self.format.flatten([message], tools)[0]
        calls, thought = message.get("tool_calls", ()), message.get("reasoning_content", "")
        # The token that ends a turn may come with the message after it.
        after = [
            {"role": "tool", "tool_call_id": c["id"], "name": c["function"]["name"], "content": "."} for c in calls
        ]
        opened, marks = left_open(opening), habits.marks
        for following in ([], after or [QUESTION]):
            whole = habits.probe([QUESTION, self._adapted(message, tools), *following], reply=False)
            if whole.startswith(opening) and (end := habits.stop.search(whole, len(opening))):
                text = whole[len(opening) : end.start()]
                read = self.format.parse(text, tools if calls else (), thinking=opened or False)
                if (
                    thought.strip() in text
                    and len(read.calls) >= bool(calls and tools)
                    and not (opened and starting(text))
                ):
                    return list(self.tokenizer.encode(text + end[0]))
        # The template drops or rewrites thinking, so the message is taken as it stands.
        text = self.format.with_calls_as_text(message, tools)["content"]
        if marks.end not in text and (opened or thought):
            text = ("" if opened else f"{marks.start}\n") + f"{thought}\n{marks.end}\n\n{text}"
        turn = [calling(CALL), after[0]] if calls else [ANSWER, QUESTION]
        end = habits.stop.search(habits.probe([QUESTION, self._adapted(turn[0], tools), turn[1]]).partition(SAID)[2])
        return list(self.tokenizer.encode(text + (end[0] if end else "")))

    def _adapted(self, message: Message, tools: Tools) -> Message:
        if message.get("tool_calls") and not self._habits.writes_calls:
            message = self.format.with_calls_as_text(message, tools)
        return self._habits.with_thought(message)

    def _bridge(self, segment: list[Turn], news: list[Message], tools: Tools) -> tuple[int, ...] | None:
        """The ids from the end of the last turn to the start of the next, or `None` if history is rewritten."""
        news = [self.tokenizer.escape(tidy(message)) for message in news]
        if any(message["role"] not in ("user", "tool") for message in news):
            return None
        habits, turn = self._habits, ANSWER
        if not self.native:
            news = self.format.flatten(news, tools)
        elif calls := segment[-1].calls[: None if habits.takes_parallel else 1]:
            turn = calling(*(ToolCall(call.id, self.tokenizer.escape(call.name), CALL.arguments) for call in calls))
        thinks = any(_END_OF_THINKING.search(each.text) or (each.thought and each.finish != "stop") for each in segment)
        turn = self._adapted(turn | {"reasoning_content": THOUGHT} if thinks else turn, tools)
        with_tools = self.native and bool(tools)
        text, before = habits.probe([QUESTION, turn, *news], with_tools), habits.questions[with_tools]
        said = text.find(SAID, len(before))
        end = habits.stop.search(text, said) if said >= 0 else None
        if end is None or not text.startswith(before) or (thinks and THOUGHT not in text[:said]):
            return None
        return self.tokenizer.encode(text[end.start() :])

    def _render_opening(self, root: "_Opening") -> tuple[int, ...]:
        return self.render(root.step.inputs, root.tools)

    def _escape_tools(self, tools: Tools) -> Tools:
        return tuple(ToolSpec(*self.tokenizer.escape((t.name, t.description, t.parameters))) for t in tools)


@dataclass(frozen=True, slots=True)
class _Opening:
    """Equal for the roots that have one opening prompt."""

    group: str
    tools: Tools
    step: Step = field(compare=False)


def _segment(step: Step) -> list[Turn]:
    """The turns whose ids make up the sequence so far. Empty if a policy that keeps no ids wrote the last."""
    turns = []
    for each in step.lineage():
        if each.turn:
            if each.turn.tokens is None:
                break
            turns.append(each.turn)
            if each.turn.tokens.starts_segment:
                return turns[::-1]
    return []


def _ids(turns: list[Turn]) -> list[int]:
    ids: list[int] = []
    for turn in turns:
        if turn.tokens:
            ids += turn.tokens.prompt
            ids += turn.tokens.sampled
    return ids
