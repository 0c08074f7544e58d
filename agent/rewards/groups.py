"""GRPO advantages: how much better each rollout did than its siblings."""

import math
from collections.abc import Sequence

from workings.errors import UsageError

# Weighted sums that are equal on paper differ by a few units in the last place. Dividing would magnify that to 1.
_ROUNDING = 1e-12


def advantages(rewards: Sequence[float | None], *, normalise: bool = True) -> list[float | None]:
    """Each reward less the group's mean, divided by the sample standard deviation if `normalise`.

    `None` marks a rollout to leave out, such as an unscored one: it moves no sibling, and gets `None`. If the rest
    are all equal, or only one is left, their advantages are exactly 0.
    """
    scored = [reward for reward in rewards if reward is not None]
    if not all(map(math.isfinite, scored)):
        raise UsageError(f"Rewards must be finite numbers, or None for an unscored rollout, not {list(rewards)}.")
    if not mixed(scored):
        return [None if reward is None else 0.0 for reward in rewards]
    mean = math.fsum(scored) / len(scored)
    scale = math.hypot(*(reward - mean for reward in scored)) / math.sqrt(len(scored) - 1) if normalise else 1.0
    return [None if reward is None else (reward - mean) / scale for reward in rewards]


def mixed(rewards: Sequence[float | None]) -> bool:
    """Whether the scored rollouts differ by more than rounding, so that the group teaches something."""
    scored = [reward for reward in rewards if reward is not None]
    return bool(scored) and not math.isclose(min(scored), max(scored), rel_tol=_ROUNDING, abs_tol=_ROUNDING)
