"""The formats for policy gradients: the exact tokens that were sampled, with their logprobs and advantages.

`grpo` rows are on-policy and exact, so anything else is refused with the reason. A search's steps go to `search`.
"""

from collections.abc import Iterable, Iterator

from workings.errors import UsageError
from workings.rewards.groups import advantages
from workings.runs.exports.base import Columns, Context, Format, Row, Selection
from workings.runs.exports.credit import Credit, SearchValues, label_credit, reward_credit
from workings.runs.exports.samples import Sample, samples
from workings.runs.exports.sft import about, spoken
from workings.runs.store.records import Record
from workings.runs.store.run import Run

_NO_LOGPROBS = "the server left out some logprobs"


def _check(run: Run, name: str | None = None) -> None:
    policy, name = run.manifest.policy, name or str(run.folder)
    if not policy.token_exact:
        raise UsageError(
            f"This format needs the sampled token ids, and {name} is not token-exact: its server ({policy.engine}) "
            "gave only text. Generate with vLLM, SGLang, llama.cpp or the embedded engine, or use --format messages."
        )
    if policy.logprobs != "sampled":
        held = "has none" if policy.logprobs == "none" else "has raw ones, from before temperature and cut-offs"
        raise UsageError(
            f"This needs the logprobs of the distribution that was sampled from, and {name} {held}. "
            "Generate at temperature 1 with no top-k or top-p."
        )


def _why_left_out(record: Record) -> str | None:
    outcome = record.outcome
    if outcome and outcome.searched:
        raise UsageError(
            "grpo needs rollouts as the policy sampled them, and a search or a vote picked these. "
            "Generate with --strategy react and -n, or export another format, such as search."
        )
    if outcome is None or record.reward is None:
        return record.status
    sampled = [turn.tokens for turn in outcome.trajectory.turns if turn.tokens and turn.tokens.sampled]
    if any(len(tokens.logprobs or ()) != len(tokens.sampled) for tokens in sampled):
        return _NO_LOGPROBS
    return None if sampled else "no sampled tokens"


def why_no_rows(run: Run, record: Record) -> str | None:
    """Why the `grpo` format refuses a rollout or leaves it out, if it does. It names no folder."""
    try:
        _check(run, "the run")
        reason = _why_left_out(record)
    except UsageError as error:
        return str(error)
    return reason and f"It is left out: {reason}."


def _token_rows(record: Record, found: Iterable[Sample], credit: Credit | None) -> Iterator[Row]:
    for number, sample in enumerate(found):
        tokens = {"input_ids": sample.segment.input_ids, "loss_mask": sample.loss_mask}
        row = about(record) | {"segment": number, **tokens, "logprobs": sample.segment.logprobs}
        yield row if credit is None else row | {"advantages": sample.advantages(credit)}


def _rollout_rows(selection: Selection, context: Context) -> Iterator[Row]:
    records, choices = selection.group.records, context.choices
    found = {record.sample: _why_left_out(record) for record in records}
    rewards = [None if found[record.sample] else record.reward for record in records]
    advantage = dict(zip(found, advantages(rewards, normalise=choices.normalise), strict=True))
    usable = [each for each in records if choices.advantages == "environment" and advantage[each.sample] is not None]
    credits = dict(
        zip((each.sample for each in usable), reward_credit(usable, normalise=choices.normalise), strict=True)
    )
    for record in selection.kept.records:
        reason, credit = found[record.sample], credits.get(record.sample)
        if choices.advantages == "step":
            labels = context.labels.latest(record)
            credit = label_credit(labels) if labels and labels.steps else None
        if reason or (credit is None and choices.advantages != "outcome"):
            context.left_out[reason or "with no step labels"] += 1
            continue
        assert record.trajectory is not None
        for row in _token_rows(record, samples(record.trajectory.leaf), credit):
            yield row | {"reward": record.reward, "advantage": advantage[record.sample]}


def _search_rows(selection: Selection, context: Context) -> Iterator[Row]:
    for record, trajectory in spoken(selection, context):
        assert record.outcome is not None
        credit = SearchValues(record.outcome).credit()
        found = list(samples(trajectory.leaf, *record.outcome.others, only=credit))
        if not found or any(sample.segment.logprobs is None for sample in found):
            context.left_out[_NO_LOGPROBS if found else "with no rated fork"] += 1
            continue
        for row in _token_rows(record, found, credit):
            yield row | {"on_policy": False, "source": context.value_source}


def _step_columns(context: Context) -> Columns:
    return {} if context.choices.advantages == "outcome" else {"advantages": list[float]}


_TOKENS = {
    "task_id": str,
    "sample": int,
    "segment": int,
    "input_ids": list[int],
    "loss_mask": list[int],
    "logprobs": list[float],
}

GRPO = Format(_TOKENS | {"reward": float, "advantage": float}, _rollout_rows, _check, _step_columns)
SEARCH = Format(_TOKENS | {"advantages": list[float], "on_policy": bool, "source": str}, _search_rows, _check)
