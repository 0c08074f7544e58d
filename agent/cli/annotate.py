"""`workings annotate`.

Each keystroke is in the run's log before the next question is asked. Scores and automatic labels are never shown,
so that they cannot sway the person whom they will be compared with.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from prompt_toolkit import Application
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import FormattedTextControl, Layout, Window
from rich.console import Console
from rich.panel import Panel
from rich.table import Table

from workings.cli.terminal import plain
from workings.common.flags import Switch
from workings.common.seeds import derive_seed
from workings.errors import UsageError
from workings.runs.labelling.annotation_queue import pairs_to_judge, rollouts_to_mark, spans_to_mark
from workings.runs.store.annotations import Annotation, Mark, Preference, StepMark, StepMarks, annotations_log, standing
from workings.runs.store.labels import labels_log
from workings.runs.store.records import Record
from workings.runs.store.run import Run, SideLog
from workings.runs.store.spans import Span
from workings.strategies.transcript import step_texts

if TYPE_CHECKING:
    from workings.policies.template import ChatTemplate

T = TypeVar("T", bound=str)
Move = Literal["skip", "undo"]

_MARKS: dict[str, Mark | Move] = {"c": "correct", "n": "neutral", "i": "incorrect", "s": "skip", "u": "undo"}
_PICKS = {"a": "A is better", "b": "B is better", "t": "tie", "s": "skip", "u": "undo"}
_COLOURS = {"correct": "green", "neutral": "yellow", "incorrect": "red"}
_SIDE_BY_SIDE = 100
"""The columns that two answers need."""


class _Quit(Exception):
    pass


def annotate(
    folder: Path,
    /,
    *,
    pairs: Switch = False,
    by: str = "",
    shuffle: Switch = False,
    past_errors: Switch = False,
    tokenizer: str | None = None,
) -> None:
    """Label a run yourself, with one keystroke for each decision.

    You mark each step as correct or incorrect, or pick the better of two answers. The most uncertain cases come first.
    Each decision is saved at once, and the same command resumes. For example:

        workings annotate out/run --pairs

    Args:
        folder: The run's folder.
        pairs: Pick the better of two answers to a task, instead of marking steps.
        by: Your name, which is stored with your annotations. Each person works through the run independently.
        shuffle: Use a random order, so that the agreement in the report is a fair estimate for the whole run.
        past_errors: Keep marking a rollout's steps after an incorrect one.
        tokenizer: The tokenizer that cuts turns into paragraphs, as a Hugging Face name or a folder. By default, the
            run's own.
    """
    run = Run(folder)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("workings annotate reads keystrokes, so it needs a terminal.")
    with annotations_log(run).writing() as log:
        session = _AnnotationSession(run, log, by, tokenizer)
        with suppress(_Quit):
            session.judge_pairs(shuffle) if pairs else session.mark_steps(shuffle, past_errors)
    noun = "Pairs" if pairs else "Rollouts"
    if not session.waiting:
        print(f"{noun} left to annotate: none." + " A pair takes two different replies to one task." * pairs)
    else:
        left = session.waiting - session.done
        print(f"{noun} done: {session.done:,}. Left: {left:,}." + " The same command resumes." * bool(left))


class _AnnotationSession:
    def __init__(self, run: Run, log: SideLog[Annotation], by: str, tokenizer: str | None) -> None:
        self.done = self.waiting = 0
        self._run, self._log, self._by, self._tokenizer = run, log, by, tokenizer
        self._labels = labels_log(run)
        self._console = Console(highlight=False)

    def mark_steps(self, shuffle: bool, past_errors: bool) -> None:
        queue = rollouts_to_mark(self._run, self._log, self._by, shuffle=shuffle)
        self.waiting = queue.waiting
        earlier: list[tuple[int, tuple[StepMark, ...]]] = []  # What each key replaced, for undoing it.
        shown = None
        while self.done < len(queue.items):
            record = queue.items[self.done]
            marks, steps = self._progress(record)
            if shown != self.done:
                self._show_task(record, "Rollout")
                for number, made in enumerate(marks):
                    self._show_step(steps, number)
                    self._say(made.mark)
                shown = self.done
            self._show_step(steps, len(marks))
            choice = _ask(_MARKS, undo=bool(earlier))
            self._say(choice)
            if choice == "undo":
                self.done, marks = earlier.pop()
                self._save(queue.items[self.done], marks, done=False)
                continue
            earlier.append((self.done, marks))
            step = steps[len(marks)]
            marks = () if choice == "skip" else (*marks, StepMark(step.step, step.text, step.tokens, choice))
            over = len(marks) in (0, len(steps)) or (choice == "incorrect" and not past_errors)
            self._save(record, marks, done=over)
            self.done += over

    def judge_pairs(self, shuffle: bool) -> None:
        queue = pairs_to_judge(self._run, self._log, self._by, shuffle=shuffle)
        self.waiting = queue.waiting
        while self.done < len(queue.items):
            this, other = queue.items[self.done]
            # People favour one side, so the sides are drawn by lot.
            swapped = derive_seed("side", this.task.id, this.sample, other.sample) % 2
            self._show_task(this, "Pair")
            self._show_pair(*((other, this) if swapped else (this, other)))
            choice = _ask(_PICKS, undo=self.done > 0)
            self._say(choice)
            better: Literal["this", "other", "tie", "skipped"] | None
            if choice == "undo":
                (this, other), better = queue.items[self.done - 1], None
            elif choice in ("tie", "skip"):
                better = "tie" if choice == "tie" else "skipped"
            else:
                better = "other" if (choice == _PICKS["a"]) == swapped else "this"
            self._log.add(this, Preference(other.sample, better, source="annotate", by=self._by))
            self.done += 1 if better else -1

    def _progress(self, record: Record) -> tuple[tuple[StepMark, ...], Sequence[Span]]:
        """The marks so far, and all the steps. Marks of steps that were cut in another way are asked for again."""
        labels = self._labels.latest(record)
        steps = spans_to_mark(record, labels, None if labels and labels.steps else self._template)
        made = standing(self._log, record, StepMarks)
        marks = next((each.steps for each in made if each.by == self._by), ())
        same = [(mark.step, mark.tokens) for mark in marks] == [
            (step.step, step.tokens) for step in steps[: len(marks)]
        ]
        return marks if same and len(marks) < len(steps) else (), steps

    @cached_property
    def _template(self) -> "ChatTemplate | None":
        if not self._run.manifest.policy.token_exact:
            return None
        from workings.runs.store.template import template_of

        try:
            return template_of(self._run, self._tokenizer)
        except UsageError as error:
            if self._tokenizer:
                raise
            self._console.print(plain(f"Turns are marked whole, not by paragraph: use --tokenizer. {error}", "yellow"))
            return None

    def _save(self, record: Record, marks: tuple[StepMark, ...], *, done: bool) -> None:
        self._log.add(record, StepMarks(marks, done, source="annotate", by=self._by))

    def _say(self, choice: str) -> None:
        self._console.print(plain(f"  → {choice}", _COLOURS.get(choice, "dim")))

    def _show_task(self, record: Record, noun: str) -> None:
        assert record.trajectory is not None
        self._console.print()
        self._console.rule(plain(f"{noun} {self.done + 1:,} of {self.waiting:,}: task {record.task.id}", "bold"))
        opening = record.trajectory.leaf.asked()
        for message in opening.messages():
            if text := str(message.get("content") or "").strip():
                self._console.print(_panel(message["role"], text, "blue"))
        if gold := " or ".join(record.task.key.gold):
            self._console.print(plain(f"  Gold answer: {gold}", "dim"))

    def _show_step(self, steps: Sequence[Span], number: int) -> None:
        self._console.print(_panel(f"step {number + 1} of {len(steps)}", steps[number].text, "cyan"))

    def _show_pair(self, *records: Record) -> None:
        texts = ["\n\n".join(step_texts(record.trajectory.leaf)) for record in records if record.trajectory]
        panels = [_panel(*each) for each in zip("AB", texts, ("cyan", "magenta"), strict=True)]
        if self._console.width < _SIDE_BY_SIDE:
            self._console.print(*panels)
            return
        table = Table.grid(expand=True)
        for _ in panels:
            table.add_column(ratio=1)
        table.add_row(*panels)
        self._console.print(table)


def _panel(title: str, text: str, colour: str) -> Panel:
    body = plain(text)
    body.overflow = "fold"
    return Panel(body, title=plain(title), title_align="left", border_style=colour)


def _ask(choices: Mapping[str, T], *, undo: bool) -> T:
    """Wait for one of the keys. Any other is ignored, and so is pasted text."""
    offered = {key: choice for key, choice in choices.items() if undo or choice != "undo"}
    bindings = KeyBindings()

    def chosen(event: KeyPressEvent) -> None:
        event.app.exit(result=offered[event.data.lower()])

    for key in (*offered, *map(str.upper, offered)):
        bindings.add(key)(chosen)
    for key in ("q", "Q", "c-c", "c-d"):
        bindings.add(key)(lambda event: event.app.exit(exception=_Quit))
    names = {**offered, "q": "quit"}
    hint = [
        part for key, name in names.items() for part in (("", "  "), ("bold reverse", f" {key} "), ("", f" {name}"))
    ]
    layout = Layout(Window(FormattedTextControl([*hint]), always_hide_cursor=True, wrap_lines=True))
    question: Application[T] = Application(layout, key_bindings=bindings, erase_when_done=True)
    try:
        return question.run()
    except EOFError:  # The terminal has closed.
        raise _Quit from None
