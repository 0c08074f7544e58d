"""The chat template of a trainer's tokenizer, and a policy that uses it.

Some templates rewrite history, as by dropping earlier thinking. By default the sampled ids stay here, and only the
template's text for the new messages is added. An episode is then one sequence, as TRL's own trainer and verl need.
"""

import secrets
from dataclasses import replace
from itertools import pairwise
from typing import Any

from workings.errors import UsageError
from workings.policies.base import Engine, Sampling
from workings.policies.exact import ExactPolicy
from workings.policies.formats import get_format
from workings.policies.options import NO_OPTIONS, RequestOptions
from workings.policies.template import ChatTemplate, PromptIds
from workings.policies.tokenizer import ChatTokenizer
from workings.trace import Step, Trajectory
from workings.turn import Message

_STAND_IN = f"stand-in-{secrets.token_hex(8)}"


def trainers_template(
    tokenizer: Any,
    ends: int | list[int] | None,
    tool_format: str | None,
    rewrite_history: bool = False,
    options: RequestOptions = NO_OPTIONS,
) -> ChatTemplate:
    """`ends` is the `eos_token_id` of the model's generation settings."""
    kind = ChatTemplate if rewrite_history else _AppendingTemplate
    return kind(ChatTokenizer(tokenizer, ends), get_format(tool_format) if tool_format else None, options)


def trainers_sampling(own: Sampling, temperature: float, top_p: float, top_k: int | None) -> Sampling:
    return replace(own, temperature=temperature, top_p=top_p, top_k=max(0, top_k or 0))


class _AppendingTemplate(ChatTemplate):
    def prompt(self, step: Step) -> PromptIds:
        prompt = super().prompt(step)
        if prompt.earlier or not any(each.turn for each in step.context()):
            return prompt
        earlier, new = Trajectory(step).segments()[-1].input_ids, self._after_last_turn(step)
        return PromptIds(earlier, new[1:] if earlier[-1] in self.stop_ids else new)

    def _after_last_turn(self, step: Step) -> tuple[int, ...]:
        """From the template's end of that turn to the start of the next."""
        messages = step.messages()
        last = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
        marked: Message = {"content": _STAND_IN}
        if calls := messages[last].get("tool_calls"):  # Gemma 4 writes what was said after the calls' results.
            function = calls[0]["function"] | {"arguments": {"x": _STAND_IN}}
            marked = {"content": "", "tool_calls": [calls[0] | {"function": function}, *calls[1:]]}
        messages[last] = messages[last] | marked | {"reasoning_content": None}
        ids = self.render(messages, step.origin.tools)
        for start, end in pairwise([0, *(at for at, id in enumerate(ids) if id in self.stop_ids)]):
            if _STAND_IN in self.tokenizer.decode(ids[start:end]):
                return ids[end:]
        raise UsageError("This model's chat template has no way to add a tool's result to what the model wrote.")


class TemplatedPolicy(ExactPolicy):
    def __init__(self, engine: Engine, template: ChatTemplate) -> None:
        super().__init__(engine, options=RequestOptions(template_arguments=template.arguments))
        self._given = template

    async def template(self) -> ChatTemplate:
        return self._given
