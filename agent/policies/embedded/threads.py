"""Keeps torch to the cores that other processes leave free.

torch's threads wait for each other hundreds of times in a step. When one of them loses its core to a sandbox or a
checker, all stand still, and a step takes several times longer than it would with one thread fewer.
"""

import os
import time

import psutil
import torch

_INTERVAL = 0.25
"""Seconds between looks. The kernel counts idle time in hundredths."""
_TOLERATED = 0.35
"""The share of a core that others may use before we give it up."""


class Threads:
    """For the calling thread, and never above the number that torch was set to."""

    def __init__(self) -> None:
        self._limit = self._count = torch.get_num_threads()
        self._clocks = _clocks()

    def adjust(self) -> None:
        looked, _, ever_idle = self._clocks
        if ever_idle and time.monotonic() - looked > _INTERVAL:  # Some virtual kernels count no idle time at all.
            before, self._clocks = self._clocks, _clocks()
            wall, ours, idle = (new - old for new, old in zip(self._clocks, before, strict=True))
            self._count = max(1, min(self._limit, int((ours * self._count + idle) / wall + _TOLERATED)))
        _use(self._count)

    def restore(self) -> None:
        """Threads that start later take their number from the last one set."""
        _use(self._limit)


def _use(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _clocks() -> tuple[float, float, float]:
    cores = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
    # A container may number its cores differently in the two places.
    idle = [core.idle for index, core in enumerate(cores) if index in allowed or len(cores) == len(allowed)]
    return time.monotonic(), time.thread_time(), sum(idle)
