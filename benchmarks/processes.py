"""What a program costs as a process of its own."""

import resource
import subprocess
import sys
import time
from typing import NamedTuple

# The kernel's ru_maxrss would count the memory of this process too, from before the child's exec.
_PEAK = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    """With the helper processes that it waited for, which leaves out a Docker engine's."""
    megabytes: float


def program(code: str, *arguments: object) -> Cost:
    started, before = time.monotonic(), _children_cpu()
    done = subprocess.run([sys.executable, "-c", _PEAK + code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return Cost(time.monotonic() - started, _children_cpu() - before, int(done.stdout.split()[-1]) / 1024)


def command(*arguments: object) -> Cost:
    """`workings`, with these arguments."""
    return program("from workings.cli.main import main; main()", *arguments)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
