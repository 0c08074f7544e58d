"""What `make bench` runs: every benchmark that needs no training and no real rollouts.

    python -m benchmarks PEERS_PYTHON

A benchmark that fails does not stop the others. The last table gives each one's seconds and outcome.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.tables import table

TIMED = (
    "sandbox --episodes 4000",
    "workspaces",
    "loop --peers {peers}",
    "commands",
    "turns",
    "harness",
    "maths",
    "code_rewards",
    "retrieval speed",
    "batch scale",
    "batch slots",
    "viewer",
    "embedded",
    "search fork",
)
"""Each has the machine to itself."""
UNTIMED = (
    "retrieval quality",
    "search labels search --tasks 10",
    "adapters",
    "batch kills",
    "batch faults",
    "environments",
    "exports grpo.jsonl grpo.parquet",
)
"""These measure accuracy, counts and memory, so they can share it. The longest come first."""
AT_ONCE = 3


def run(part: str, peers: str) -> tuple[str, str, str]:
    name, *arguments = (word.format(peers=peers) for word in part.split())
    command, started = [peers if name == "sandbox" else sys.executable, "-m", f"benchmarks.{name}"], time.monotonic()
    done = subprocess.run([*command, *arguments], stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="", flush=True)
    return " ".join([name, *arguments]), f"{time.monotonic() - started:.0f}", "failed" if done.returncode else "ran"


def main(peers: str) -> int:
    started = time.monotonic()
    rows = [run(part, peers) for part in TIMED]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        rows += pool.map(lambda part: run(part, peers), UNTIMED)
    table(f"All benchmarks, in {(time.monotonic() - started) / 60:.1f} minutes", ("Part", "Seconds", "Outcome"), rows)
    return any(outcome == "failed" for *_, outcome in rows)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
