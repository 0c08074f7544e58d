"""Makes room in a context that is filling up: old tool output is shortened, and then older turns are summarised.

The result is a step that starts a new context, so each context is a token-exact segment and the history stays whole.
Sizes are in bytes of text. The last turn's count of tokens gives the rate, so no tokenizer is needed.
"""

from dataclasses import dataclass, replace

from workings.common.seeds import derive_seed
from workings.errors import ContextOverflow, UsageError
from workings.loop.recap import clipped, fitted_texts, prefaced, quotes_within, size, transcript, unprefaced
from workings.policies.base import Policy, Request, Sampling
from workings.policies.messages import text_of
from workings.trace import Recap, Step, TokenUsage
from workings.turn import Message, Turn

_CROWDED = 0.75
"""Of the room that the system message, the tools and the request leave. Making room frees half of that room."""
_BYTES_PER_TOKEN = 4
_OLD_RESULT_BYTES = 400
_LEAST_BYTES = 200
_SUMMARISE = """Here is the earlier part of a conversation between a user and an assistant.

<conversation>
{}
</conversation>

The assistant is about to lose this part from its memory. Write the notes that it needs to go on, in at most {} words:
the user's standing instructions and preferences, the facts and results so far with their exact names and numbers, and
what remains to do. Write only the notes."""


@dataclass(frozen=True, slots=True)
class Compaction:
    context: int | None = None
    """Tokens to stay within, if that is less than the model's own context."""

    def __post_init__(self) -> None:
        if self.context is not None and not (isinstance(self.context, int) and self.context > 0):
            raise UsageError(f"context must be a number of tokens above 0, not {self.context!r}.")

    async def limit(self, policy: Policy, sampling: Sampling) -> int | None:
        return min(filter(None, (self.context, (await policy.describe(sampling)).context)), default=None)

    async def make_room(
        self, step: Step, policy: Policy, sampling: Sampling, seed: int, overflow: Step | None = None
    ) -> Step | None:
        """A step after this one with a smaller context, or `None` if none is needed or can be made.

        `overflow` is the attempt at the next turn, if that has already run out of context. It is left off the path.
        """
        limit = await self.limit(policy, sampling)
        if not (limit or overflow) or step.paused:
            return None
        if limit and not overflow and _surely_roomy(step, limit):
            return None
        recap, messages = step.recap_in_force(), step.messages()
        start = next((at for at, each in enumerate(messages) if each["role"] not in ("system", "developer")), 0)
        system, body = messages[:start], unprefaced(messages[start:], recap)
        asked = _request_in(body, step)
        used = size(messages[start:]) - size(body[asked : asked + 1])
        room = limit * _rate(step) - (size(messages) - used) - _tools_size(step) if limit else used
        if overflow:
            room = min(room, used)
        if room <= 0 or used < max(room * _CROWDED, _LEAST_BYTES):
            return None
        target, paid = int(room / 2), [overflow.turn] if overflow and overflow.turn else []
        kept = _shortened(body, target - recap.length + size(body[asked : asked + 1]), target // 2)
        recap = replace(recap, summarised=False)
        if size(kept) - size(body[asked : asked + 1]) + recap.length > target:
            cut = _cut(kept, asked, target)
            if older := [each for at, each in enumerate(body[:cut]) if at != asked]:
                said = [text_of(each) for each in older if each["role"] == "user"]
                quotes = quotes_within([*recap.quotes, *said], int(target * 0.4))
                texts = [f"Notes so far: {recap.summary}"] * bool(recap.summary) + transcript(body[:cut])
                window = min(limit * _rate(step) if limit else size(messages), size(messages))
                summary, turns = await _summary(texts, int(window / 2), target // 4, policy, sampling)
                recap, paid = Recap(summary, quotes, summarised=True), paid + turns
                kept = [*(kept[asked : asked + 1] if asked < cut else ()), *kept[cut:]]
        kept, recap = prefaced(kept, recap)
        if size(kept) > size(messages[start:]) - used / 10:
            return None
        recap = replace(recap, usage=TokenUsage.of_turns(paid) if paid else None)
        return step.child(f"{seed}:room", inputs=(*system, *kept), new_context=True, recap=recap)


def _surely_roomy(step: Step, limit: int) -> bool:
    """The usual case, told from the last step alone."""
    turn = step.turn
    if turn is None or not turn.input_tokens:
        return False
    news = sum(len(seen.content.encode(errors="replace")) for seen in step.feedback)
    return turn.input_tokens + turn.output_tokens + news < limit * _CROWDED


def _rate(step: Step) -> float:
    """Bytes for each token, with the template's own words counted against the messages."""
    last = next((each for each in step.lineage() if each.turn and each.turn.input_tokens), None)
    if not (last and last.turn and last.parent):
        return _BYTES_PER_TOKEN
    return (size(last.parent.messages()) + _tools_size(step)) / last.turn.input_tokens


def _tools_size(step: Step) -> int:
    return sum(len(str(tool.as_openai())) for tool in step.origin.tools)


def _request_in(body: list[Message], step: Step) -> int:
    """Where the caller's last message is, which is always kept whole. An environment's user may have spoken since."""
    users = [at for at, each in enumerate(body) if each["role"] == "user"]
    asked = [text_of(each) for each in step.asked().inputs if each["role"] == "user"][-1:]
    if any(each.user_reply or each.new_context for each in step.reply()):
        same = [at for at in users if asked and text_of(body[at]) and asked[0].endswith(text_of(body[at]))]
        users = same or users
    return users[-1] if users else 0


def _shortened(body: list[Message], target: int, for_latest: int) -> list[Message]:
    """Tool results cut down, oldest first, until all fits. Those that the model has yet to read keep a fair share."""
    body, excess = list(body), size(body) - target
    read = max((at for at, each in enumerate(body) if each["role"] == "assistant"), default=0)
    for at, message in enumerate(body[:read]):
        if message["role"] == "tool" and excess > 0:
            body[at] = {key: value for key, value in message.items() if key != "images"}
            body[at]["content"] = clipped(text_of(message), _OLD_RESULT_BYTES)
            excess -= size([message]) - size([body[at]])
    latest = [at for at in range(read, len(body)) if body[at]["role"] == "tool"]
    if excess > 0:
        texts = [text_of(body[at]) for at in latest]
        share = max(sum(len(text.encode(errors="replace")) for text in texts) - excess, for_latest, _LEAST_BYTES)
        for at, text in zip(latest, fitted_texts(texts, share), strict=True):
            body[at] = body[at] | {"content": text}
    return body


def _cut(body: list[Message], asked: int, target: int) -> int:
    """Where the recent messages start. Roles still alternate from there, and no call is parted from its result."""
    starts = [at for at, each in enumerate(body) if each["role"] == ("user" if at <= asked else "assistant")]
    cut, spent = starts[-1] if starts else 0, 0
    if body[-1]["role"] == "tool" and size(body[cut : cut + 1]) > target:  # The last call is itself too large.
        return len(body)
    for at in reversed(range(len(body))):
        spent += size([body[at]]) if at != asked else 0
        if spent > target * 0.35:
            break
        if at in starts:
            cut = at
    return cut


async def _summary(
    texts: list[str], reads: int, writes: int, policy: Policy, sampling: Sampling
) -> tuple[str, list[Turn]]:
    """The model's notes, in an episode of their own. If it writes none, extracts stand in for them."""
    writes, turns = max(writes, _LEAST_BYTES), []
    # A model that thinks needs room for that. Whatever is too long is cut afterwards.
    thinks = (await policy.describe(sampling)).may_think
    sampling = replace(sampling, max_tokens=min(sampling.max_tokens, writes if thinks else writes // 4))
    for most in (reads, reads // 2, reads // 4):
        prompt = _SUMMARISE.format("\n".join(fitted_texts(texts, most)), min(writes // 8, 600))
        root = Step.root([{"role": "user", "content": prompt}])
        try:
            turns.append(await policy.sample(Request(root, sampling, derive_seed("summary", root.id))))
            break
        except ContextOverflow:
            continue
    notes = turns[0].content.strip() if turns else ""
    return clipped(notes or "\n".join(fitted_texts(texts, writes)), writes), turns
