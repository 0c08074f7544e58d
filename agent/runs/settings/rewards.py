"""The settings of the rewards."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from workings.common.flags import Switch, flags
from workings.policies.connect import connect
from workings.rewards.grader import Grader, grading_sandbox


@flags("Rewards")
@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    reward: tuple[str, ...] = ()
    """A built-in verifier's name, or your own function as `file.py:name`, optionally followed by `=WEIGHT`. Repeat the
    flag to sum several rewards. By default, each task gets the verifier that fits its answer key."""
    reward_seconds: float | None = None
    """The time limit for a reward function of your own, after which the rollout is unscored. The default is 120."""
    judge_model: str | None = None
    """The model that grades the tasks that have a rubric."""
    judge_base_url: str | None = None
    """The server of the judge model."""
    judge_undecided: Switch = False
    """Ask the judge about answers that the rules can neither accept nor rule out. Otherwise those count as wrong."""

    def build(self, resources: AsyncExitStack, sandbox: str | None, image: str | None) -> Grader:
        """A grader that closes with `resources`, as its sandbox and judge do."""
        boundary, judge = grading_sandbox(sandbox, image), None
        resources.push_async_callback(boundary.aclose)
        if self.judge_model or self.judge_base_url:
            judge = connect(self.judge_model, base_url=self.judge_base_url)
            resources.push_async_callback(judge.aclose)
        return resources.push_async_exit(
            Grader(
                self.reward,
                sandbox=boundary,
                judge=judge,
                seconds=self.reward_seconds,
                judge_undecided=self.judge_undecided,
            )
        )
