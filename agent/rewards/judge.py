"""A model applies a rubric, for domains that have no checker. Its scores are opinions, and are marked as such."""

from dataclasses import replace
from pathlib import Path

from workings.common.loading import read_text
from workings.errors import ContextOverflow, InfrastructureError, UsageError
from workings.policies.base import Policy
from workings.rewards.base import BaseVerifier, Score, Undecided
from workings.rewards.claims import NoAnswer, visible
from workings.rewards.judging import Judge
from workings.rewards.tool_use import written
from workings.task import Task
from workings.trace import Trajectory

_RESULT_CHARS = 1000
_SAME_ANSWER = (
    "Decide only whether the response's final answer means the same as the reference answer. Do not solve the task "
    "yourself. Give 10 if it does. Give 0 if it differs, is incomplete, offers several answers or gives none."
)


class JudgeVerifier(BaseVerifier):
    """The reward is the judge's verdict, from 0 to 1. Above a half is right. The judge sees none of the thinking.

    Args:
        policy: The judge.
        rubric: For tasks that have no rubric of their own.
    """

    def __init__(self, policy: Policy | None, rubric: str | None = None) -> None:
        if policy is None:
            raise UsageError("Scoring by a rubric needs a judge model: give --judge-model, or judge= in Python.")
        self._judge = Judge(policy)
        self._rubric = rubric

    @classmethod
    def from_file(cls, policy: Policy | None, path: str | Path) -> "JudgeVerifier":
        return cls(policy, read_text(path, "rubric") if path else None)

    async def check(self, task: Task) -> None:
        if not (task.key.rubric or self._rubric or "").strip():
            raise UsageError("The judge needs a rubric: a `rubric` column, or a file as in --reward judge:rubric.txt.")

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        await self.check(task)
        try:
            answer = visible(trajectory.answer)
        except NoAnswer as why:
            return Score.of(False, None, str(why))
        instructions = f"Rate the RESPONSE to the TASK by this rubric:\n{task.key.rubric or self._rubric}"
        if task.key.gold:
            instructions += f"\n\nA reference answer: {' or '.join(task.key.gold)}"
        asked = "\n\n".join(f"{message['role']}: {message['content']}" for message in task.messages)
        work = _tool_use(trajectory)
        sections = {"TASK": asked, **({"TOOL USE": work} if work else {}), "RESPONSE": answer}
        try:
            judgement = await self._judge.rate(instructions, sections)
        except ContextOverflow:
            if len(work) + len(answer) > len(instructions) + len(asked):  # Padding must not dodge a 0.
                return Score.of(False, answer, "the response is too long for the judge's context")
            return Score.unscored("the task and its rubric are too long for the judge's context", answer)
        if judgement.value is None:
            return Score("unscored", None, answer, judgement.reason, model_judged=True)
        return Score(
            "right" if judgement.value > 0.5 else "wrong", judgement.value, answer, judgement.reason, model_judged=True
        )


async def settle(judge: Policy, task: Task, trajectory: Trajectory, score: Score) -> Score:
    """The judge's verdict in place of one that the rules could not reach. Any other score stands."""
    if not isinstance(score, Undecided):
        return score
    try:
        judged = await JudgeVerifier(judge).score(replace(task, key=replace(task.key, rubric=_SAME_ANSWER)), trajectory)
    except InfrastructureError as error:
        return Score.unscored(str(error), score.answer)
    reason = f"the rules could not decide ({score.reason}), and the judge said: {judged.reason}"
    reward = None if judged.reward is None else float(judged.verdict == "right")
    return replace(judged, reward=reward, answer=score.answer, reason=reason)


def _tool_use(trajectory: Trajectory) -> str:
    return "\n".join(
        f"{written(call)} gave: {observation.content[:_RESULT_CHARS]}"
        for step in trajectory.steps
        for call, observation in step.results()
    )
