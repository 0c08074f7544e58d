"""Two runs on the tasks that they share. A task counts once, however many rollouts it has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from workings.errors import UsageError
from workings.runs.reporting.matching import fingerprint
from workings.runs.reporting.paired import interval, p_value
from workings.runs.store.run import Run

Pairing = Literal["content", "id"]
_QUESTION_SHOWN = 200


@dataclass(slots=True)
class _TaskScores:
    """One run's scored rollouts of one task."""

    id: str
    question: str
    scored: int = 0
    right: int = 0
    reward: float = 0.0
    tokens: int = 0

    @property
    def accuracy(self) -> float:
        return self.right / self.scored


class _Side:
    def __init__(self, run: Run, by: Pairing) -> None:
        self.run = run
        self.results: dict[str, _TaskScores] = {}
        self.fingerprints: dict[str, str] = {}
        self.rollouts = self.unscored = 0
        for group in run.groups(lazy=True):
            task = group.task
            content = self.fingerprints[task.id] = fingerprint(task)
            fresh = _TaskScores(task.id, task.question[:_QUESTION_SHOWN])
            result = self.results.setdefault(task.id if by == "id" else content, fresh)
            for record in group.records:
                self.rollouts += 1
                self.unscored += record.status == "unscored"
                if record.reward is not None:
                    result.scored += 1
                    result.right += record.status == "right"
                    result.reward += record.reward
                    result.tokens += record.usage.tokens

    def describe(self, paired: Sequence[_TaskScores], other: "_Side") -> dict[str, Any]:
        return {
            "run": str(self.run.folder),
            "model": self.run.manifest.policy.model,
            "tasks": len(self.results),
            "only_here": len(self.results.keys() - other.results.keys()),
            "paired_rollouts": sum(each.scored for each in paired),
        }

    def warnings(self, name: str) -> Iterator[str]:
        manifest = self.run.manifest
        if manifest.guided:
            yield f"{name} was guided by the answer key, so its accuracy is no measure of the model."
        if (missing := manifest.tasks * manifest.samples - self.rollouts) > 0:
            yield f"{name} is unfinished: {missing:,} of its rollouts have not been run."
        if damaged := len(self.run.rollouts.damaged):
            yield f"{name} has {damaged:,} damaged lines in {self.run.rollouts.path.name}, which are left out."
        if self.unscored:
            yield f"{name} has {self.unscored:,} unscored rollouts, which are left out."


def compare(a: Run, b: Run, *, by: Pairing = "content") -> dict[str, Any]:
    """B less A, as plain data. `by="id"` pairs tasks by their ids, for questions that were reworded."""
    first, second = _Side(a, by), _Side(b, by)
    shared = [(result, second.results[key]) for key, result in first.results.items() if key in second.results]
    clashing = {id for id, own in first.fingerprints.items() if second.fingerprints.get(id, own) != own}
    reworded = len(clashing if by == "id" else {id for id in clashing if first.fingerprints[id] not in second.results})
    warnings = [*_about_ids(reworded, by), *first.warnings("A"), *second.warnings("B")]
    if not (pairs := [(x, y) for x, y in shared if x.scored and y.scored]):
        problem = f"None of their {len(shared):,} shared tasks is scored in both." if shared else "They share no task."
        raise UsageError(" ".join([f"{a.folder} and {b.folder} cannot be compared. {problem}", *warnings]))
    if a.manifest.fixed.get("rewards") != b.manifest.fixed.get("rewards"):
        warnings.append("The runs were scored with different rewards. `workings grade` scores a run again.")
    changed = sorted(pairs, key=lambda pair: -abs(pair[1].accuracy - pair[0].accuracy))
    accuracy = _difference(pairs, lambda each: each.accuracy)
    return {
        "a": first.describe([x for x, _ in pairs], second),
        "b": second.describe([y for _, y in pairs], first),
        "tasks": len(pairs),
        "not_scored_in_both": len(shared) - len(pairs),
        "accuracy": accuracy | {"low": max(-1.0, accuracy["low"]), "high": min(1.0, accuracy["high"])},
        "reward": _difference(pairs, lambda each: each.reward / each.scored),
        "tokens": _difference(pairs, lambda each: each.tokens / each.scored),
        "flipped": {
            "better": [_flip(x, y) for x, y in changed if y.accuracy > x.accuracy],
            "worse": [_flip(x, y) for x, y in changed if y.accuracy < x.accuracy],
        },
        "warnings": warnings,
    }


def _about_ids(reworded: int, by: Pairing) -> Iterator[str]:
    if reworded:
        done = "They were paired all the same" if by == "id" else "If they are the same tasks reworded, add --by id"
        yield f"{reworded:,} ids stand for one question or answer in A and another in B. {done}."


def _difference(
    pairs: Sequence[tuple[_TaskScores, _TaskScores]], measure: Callable[[_TaskScores], float]
) -> dict[str, float]:
    differences = [measure(y) - measure(x) for x, y in pairs]
    low, high = interval(differences)
    means = {"a": fmean(measure(x) for x, _ in pairs), "b": fmean(measure(y) for _, y in pairs)}
    return means | {"difference": fmean(differences), "low": low, "high": high, "p_value": p_value(differences)}


def _flip(x: _TaskScores, y: _TaskScores) -> dict[str, Any]:
    a, b = ({"task_id": each.id, "right": each.right, "scored": each.scored} for each in (x, y))
    return {"question": x.question, "a": a, "b": b}
