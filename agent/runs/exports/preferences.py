"""The `dpo`, `kto` and `reward` formats.

TRL cannot mask part of a completion, so a `dpo` or `kto` row holds one turn, with tool output only in its prompt.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

from workings.common.seeds import derive_id
from workings.runs.exports.base import Context, Format, Row, Selection
from workings.runs.exports.conversation import moves
from workings.runs.exports.evidence import LabelledSteps, Pair, labelled_steps, pairs, verdict, why_no_verdict
from workings.runs.exports.sft import MESSAGES, spoken, turn_rows
from workings.runs.store.annotations import HUMAN
from workings.runs.store.spans import message_steps, whole_turns
from workings.strategies.transcript import as_exchange, question_text, step_texts
from workings.trace import Step


def _pair_rows(make: Callable[[Pair, Context], Row | str], selection: Selection, context: Context) -> Iterator[Row]:
    """`make` gives a pair's row, or the reason why it has none."""
    seen: set[tuple[str, ...]] = set()
    for pair in pairs(selection, context):
        row = make(pair, context)
        key = (pair.source, *moves(pair.better), "", *moves(pair.worse))
        if isinstance(row, str) or key in seen:
            context.left_out[row if isinstance(row, str) else "pairs that repeat another"] += 1
        else:
            yield {"task_id": selection.group.task.id, **row, "source": pair.source}
        seen.add(key)
    if not seen:
        context.left_out["in groups with no better and worse"] += len(selection.kept.records)


def _parting(pair: Pair, context: Context) -> Row | str:
    both = enumerate(zip(moves(pair.better), moves(pair.worse), strict=False))
    move = next((index for index, (better, worse) in both if better != worse), None)
    if move is None or move % 2:
        return "pairs that do not part at a turn of the model"
    ends = [whole_turns(leaf)[move // 2] for leaf in (pair.better, pair.worse)]
    openings = [end.context()[0] for end in ends]
    if any(step.new_context for step in openings) and openings[0].inputs != openings[1].inputs:
        return "pairs that part in different contexts"
    # A template ends every message, so the model would learn to stop where it was only cut short.
    if _cut_short(ends[0]) or ends[1].paused:
        return "pairs with an unfinished turn"
    better, worse = (context.presenter.show(end) for end in ends)
    return {
        "prompt": better.messages[:-1],
        "chosen": better.messages[-1:],
        "rejected": worse.messages[-1:],
        "tools": better.tools,
    }


def _cut_short(step: Step) -> bool:
    return step.turn is None or step.turn.finish != "stop"


def _answers(pair: Pair, context: Context) -> Row | str:
    if not (pair.better.stop_reason and pair.worse.stop_reason):
        return "pairs with an unfinished path"
    question = question_text(pair.better)
    (asked, better), (_, worse) = (as_exchange(question, step_texts(leaf)) for leaf in (pair.better, pair.worse))
    if better == worse:
        return "pairs that read the same"
    return {"prompt": [asked], "chosen": [better], "rejected": [worse]}


def _judged_turns(selection: Selection, context: Context) -> Iterator[Row]:
    wholes = {record.sample: found for record in selection.group.records if (found := verdict(record, context))}
    right = (each.trajectory for each in selection.group.records if each.sample in wholes and wholes[each.sample].good)
    sound = {state for trajectory in right if trajectory for state in _states(trajectory.leaf)}
    for record, trajectory in spoken(selection, context):
        turns, labelled = whole_turns(trajectory.leaf), next(labelled_steps(record, context), None)
        whole = wholes.get(record.sample)
        if labelled and (labelled.source.startswith(HUMAN) or not (whole and whole.source.startswith(HUMAN))):
            source, labels = labelled.source, list(_marked(turns, labelled))
        elif whole:
            # A wrong rollout's turn is not to blame if a right rollout took it too.
            blameless = [state in sound for state in _states(trajectory.leaf)]
            source, labels = whole.source, [True if whole.good else None if shared else False for shared in blameless]
        else:
            context.left_out[why_no_verdict(record, context)] += 1
            continue
        for step, label, row in zip(turns, labels, turn_rows(record, trajectory, context), strict=True):
            if label is None or (label and _cut_short(step)):
                context.left_out["turns with no verdict of their own"] += 1
            else:
                yield row | {"label": label, "source": source}


def _states(leaf: Step) -> list[str]:
    """A name for all that had happened by the end of each turn."""
    return list(accumulate(moves(leaf), derive_id, initial=""))[1::2]


def _marked(turns: list[Step], labelled: LabelledSteps) -> Iterator[bool | None]:
    """Turns after the first bad one had a spoiled start, and get no verdict."""
    spoiled = False
    for step in turns:
        ids = {piece.id for piece in message_steps(step)}
        marks = [mark.good for mark in labelled.marks if mark.step in ids]
        yield all(marks) if marks and not spoiled else None
        spoiled = spoiled or not all(marks)


_PAIR = {"task_id": str, "prompt": MESSAGES, "chosen": MESSAGES, "rejected": MESSAGES}
_TURN = {"task_id": str, "sample": int, "prompt": MESSAGES, "completion": MESSAGES, "tools": MESSAGES}

DPO = Format(_PAIR | {"tools": MESSAGES, "source": str}, partial(_pair_rows, _parting))
REWARD = Format(_PAIR | {"source": str}, partial(_pair_rows, _answers))
KTO = Format(_TURN | {"label": bool, "source": str}, _judged_turns)
