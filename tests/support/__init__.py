"""Fakes and helpers that tests share."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_jsonl(path):
    with open(path, encoding="utf-8", newline="\n") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def cases(name):
    """The rows of a file in tests/cases."""
    return read_jsonl(ROOT / "tests" / "cases" / f"{name}.jsonl")
