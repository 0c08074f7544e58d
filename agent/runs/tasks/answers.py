"""A row's reference answer. One that could be read in two ways is refused: nothing is guessed."""

import re
from collections.abc import Collection
from typing import Any

from workings.common.encoding import encode
from workings.errors import UsageError
from workings.rewards.claims import NoAnswer, boxes
from workings.runs.tasks.columns import Row
from workings.runs.tasks.layout import Layout
from workings.task import Key, canonical
from workings.tools.tables.cells import as_text, is_blank, structure
from workings.tools.tables.delimited import LocalNumber

ANSWERS = (
    (
        *("answer", "answers", "gold", "gold_answer", "golden_answers", "ground_truth", "ground_truth_answer", "gt"),
        *("final_answer", "correct_answer", "expected_answer", "reference_answer", "answerkey"),
    ),
    ("target", "reference", "expected"),
)
"""Names by rank: the second list is looked at only if the row has none of the first."""
PICKS = ("label", "correct", "correct_choice", "correct_option", "answer_key", "answer_index", "answer_idx", "cop")
"""Beside options, these name the right one. Elsewhere they may be anything."""

_MARKED_NUMBER = re.compile(r"(#### *+[-$]*+\d[\d,./]*+) *+\r?\n[^#]*+\Z")
"""What follows its line is no part of the answer."""
_MISSING = re.compile(r"#(?:N/A|NAME\?|(?:REF|VALUE|NUM|NULL|DIV/0)!)|nan|NaN|NAN|N/A|n/a|<NA>|null|NULL")


def answer_of(row: Row, layout: Layout, *, options: bool = False, empty: Collection[str] = ()) -> Any:
    """The cell that holds the answer. `empty` are the columns that no row of the file fills."""
    if layout.answer_column:
        return row.named(layout.answer_column, "--answer-column")
    for holder in row.among(("reward_model", "reward_spec")):  # They are verl's and SkyRL's.
        if (answer := row.inside(holder, "ground_truth")) is not None:
            return answer
    for rank in (*ANSWERS, *([name] for name in PICKS if options)):
        if names := row.among(rank):
            read = row.take if rank in ANSWERS else row.peek  # A reward may still name a `label`.
            filled = {name: value for name in names if (value := read(name)) is not None}
            if filled or any(name not in empty for name in names):
                return _agreed(row, filled)
    return gold_in_solution(row.peek("solution")) or None


def _agreed(row: Row, filled: dict[str, Any]) -> Any:
    if len(filled) < 2:
        return next(iter(filled.values()), None)
    golds = {name: set(golds_of(value)) for name, value in filled.items()}
    fullest = max(golds, key=lambda name: len(golds[name]))
    if not all(each <= golds[fullest] for each in golds.values()):
        raise row.error(f"{' or '.join(filled)} could be the answer; choose with --answer-column")
    return filled[fullest]


def missing_mark(row: Row, layout: Layout, key: Key, empty: Collection[str]) -> str | None:
    """Says so, if a `NaN` or an `#N/A` stands where other rows have their answer."""
    flaw = "the answer is {}, which stands for a missing value."
    if key.gold:
        return flaw.format(key.gold[0]) if all(map(_MISSING.fullmatch, key.gold)) else None
    names = [canonical(layout.answer_column)] if layout.answer_column else [name for rank in ANSWERS for name in rank]
    cells = (row.raw(name) for name in row.among(names) if name not in empty)
    return flaw.format("NaN") if key == Key() and any(cell != cell for cell in cells) else None


def golds_of(answer: Any) -> tuple[str, ...]:
    """The accepted answers. A structure that is not known here stays JSON, which only a user's own reward takes."""
    if isinstance(answer, LocalNumber):
        raise UsageError(
            f"the answer {answer!r} can be read in two ways. Write a number plainly, as -1234.5, "
            "and a list with a space after each comma."
        )
    listed = structure(answer)
    if isinstance(listed, dict) and (aliases := _aliases(listed)) is not None:
        answer = aliases
    elif isinstance(listed, list) and listed and all(isinstance(each, str) for each in listed):
        answer = listed
    elif isinstance(answer, dict | list) and _holds_object(answer):
        return (encode(answer).decode(),)
    elif isinstance(answer, list) and len(answer) > 1 and not any(isinstance(each, str) for each in answer):
        raise UsageError(
            f"the answer {str(answer)[:80]} could mean all of these or any one. "
            "Write it as one text for all of them, or as a list of texts for any one."
        )
    texts = (as_text(each) for each in (answer if isinstance(answer, list | tuple) else [answer]) if not is_blank(each))
    texts = (_MARKED_NUMBER.sub(r"\1", text) for text in texts)
    finals = (f"\n{text}".rpartition("\n####")[2].rpartition(" ####")[2] for text in texts)
    return tuple(filter(None, (each.strip() for text in finals for each in text.split("<|answer_split|>"))))


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_object, value)))


def _aliases(answer: dict[str, Any]) -> list[Any] | None:
    """The answers in TriviaQA's, SQuAD's or Search-R1's object."""
    fields = {name.lower(): value for name, value in answer.items() if value is not None}
    if "aliases" not in fields and fields.keys() - {"answer_start"} not in ({"target"}, {"text"}, {"answer"}):
        return None
    values = (structure(fields[name]) for name in ("value", "target", "text", "answer", "aliases") if name in fields)
    found = [each for value in values for each in (value if isinstance(value, list) else [value])]
    return None if any(isinstance(each, list | dict) for each in found) else found


def gold_in_solution(solution: Any) -> tuple[str, ...]:
    """The answer of a worked solution: its last box, what follows `####`, or the whole if that is a few words."""
    if not isinstance(solution, str):
        return golds_of(solution) if isinstance(solution, int | float) else ()
    if "\\boxed" not in solution:
        return golds_of(solution) if "####" in solution or len(solution.split()) <= 3 else ()
    last = "\\boxed" + solution.rpartition("\\boxed")[2]
    try:
        return tuple(box.text for box in boxes(last)[:1])
    except NoAnswer:
        return (last[:200],)  # The verifier refuses it, by name.


def countdown_key(row: Row, answer: Any) -> Key | None:
    """The key of a task that asks for an expression which reaches a target from given numbers."""
    goal = structure(answer)
    if in_columns := not isinstance(goal, dict):
        if "target" not in row.names:
            return None
        goal = {name: row.peek(name) for name in ("target", "nums", "numbers")}
    numbers = structure(goal.get("numbers") or goal.get("nums"))
    if isinstance(numbers, str) and re.fullmatch(r"\d{1,9}(?:[,; ]+\d{1,9})+", numbers):
        numbers = list(map(int, re.findall(r"\d+", numbers)))
    if not isinstance(numbers, list) or goal.get("target") is None or not all(type(n) in (int, float) for n in numbers):
        return None
    key = Key(gold=(as_text(goal["target"]),), numbers=tuple(map(as_text, numbers)))
    # An answer that is not the target may be one expression that reaches it.
    terms = re.split(r"[-+*/×÷]", re.sub(r"[() ]|=.*", "", str(answer)))
    return None if in_columns and str(goal["target"]) != str(answer) and sorted(terms) != sorted(key.numbers) else key
