"""Reads a message from its sampled ids, while it is being written and once it is whole.

A message may be spread over several steps, each paused after a paragraph. A pause falls on a sampled token, after a
blank line, outside any fenced block and before the first call.
"""

from collections.abc import Sequence

from workings.policies.formats import Parsed
from workings.policies.formats.base import END_THINK, THINK
from workings.policies.formats.code_fence import blocks
from workings.policies.template import ChatTemplate
from workings.trace import Finish, Step, Tokens, Turn

PARAGRAPH_END = "\n\n"


class Draft:
    """The message that follows `parent`. Its methods take the ids sampled since then.

    Args:
        prompt: The ids added after `parent`. With none, this continues the message that was paused there.
        seed: Tells the ids of this message's calls from those of its siblings.
    """

    def __init__(self, template: ChatTemplate, parent: Step, prompt: Sequence[int], seed: int = 0) -> None:
        self.template = template
        self.tools = parent.origin.tools
        self._key = f"{parent.id}:{seed}"
        self.earlier_ids: tuple[int, ...] = ()
        for step in parent.lineage():
            if prompt:
                break
            if tokens := step.turn and step.turn.tokens:
                self.earlier_ids, prompt = tokens.sampled + self.earlier_ids, tokens.prompt
        self._earlier = len(self._text(())) if self.earlier_ids else 0
        self.thinking = template.tokenizer.decode(prompt[-6:]).rstrip().endswith(THINK)
        """Whether the template opened the thinking."""

    def turn(self, tokens: Tokens, finish: Finish, input_tokens: int) -> Turn:
        parsed = self._parse(self._text(tokens.sampled))
        text = parsed.text[self._earlier :]
        return Turn(
            text, parsed.content, parsed.thought, parsed.calls, finish, tokens, input_tokens, len(tokens.sampled)
        )

    def is_over(self, ids: Sequence[int]) -> bool:
        """Whether the model has written past the end of a call that ends its turn."""
        text = self._text(ids)
        return len(self._parse(text).text) < len(text)

    def can_pause(self, ids: Sequence[int]) -> bool:
        return self._ends_paragraph(self._text(ids), self._earlier)

    def pauses(self, ids: Sequence[int]) -> list[int]:
        """After how many of a finished turn's ids each pause falls. The last piece always has text."""
        decoder = self.template.tokenizer.decoder()
        text = "".join(map(decoder.step, self.earlier_ids))
        cuts, start = [], len(text)
        for count, id in enumerate(ids, 1):
            piece = "" if id in self.template.stop_ids else decoder.step(id)
            text += piece
            if "\n" in piece and self._ends_paragraph(text, start):
                cuts.append(count)
                start = len(text)
        return cuts if text[start:].strip() else cuts[:-1]

    def _ends_paragraph(self, text: str, start: int) -> bool:
        if PARAGRAPH_END not in text[len(text.rstrip()) :] or text[start:].strip() in ("", THINK, END_THINK):
            return False
        return all(block.closed for block in blocks(text)) and not self._parse(text).calls

    def _text(self, ids: Sequence[int]) -> str:
        """The whole message so far. Decoding it in one piece keeps the spaces that some tokenizers trim."""
        ended = ids and ids[-1] in self.template.stop_ids
        return self.template.tokenizer.decode([*self.earlier_ids, *(ids[:-1] if ended else ids)])

    def _parse(self, text: str) -> Parsed:
        return self.template.format.parse(text, self.tools, key=self._key, thinking=self.thinking)
