"""The tests of a programming task, in the layouts of HumanEval, MBPP, APPS, TACO, LiveCodeBench and their kin."""

import re
from typing import Any

from workings.errors import UsageError
from workings.rewards.code.syntax import defines
from workings.runs.tasks.columns import Row
from workings.task import Key
from workings.tools.tables.cells import as_text, structure

_TESTS = ("tests", "cases", "test_cases", "input_output")
_CALLS = """
def _same(given, wanted):
    if isinstance(wanted, list):
        given = list(given) if isinstance(given, (list, tuple)) else None
        return given is not None and len(given) == len(wanted) and all(_same(*pair) for pair in zip(given, wanted))
    if isinstance(wanted, dict) and isinstance(given, dict):
        given = {{str(key): value for key, value in given.items()}}
        return given.keys() == wanted.keys() and all(_same(given[key], wanted[key]) for key in wanted)
    if isinstance(wanted, float) and isinstance(given, (int, float)):
        return __import__("math").isclose(given, wanted, rel_tol=1e-6, abs_tol=1e-9)
    return given == wanted
inf, nan = float("inf"), float("nan")
for _arguments, _allowed in {calls!r}:
    _result = {function}(*_arguments)
    assert any(_same(_result, _wanted) for _wanted in _allowed), _arguments
"""
"""Expected values were saved as JSON, which has no tuples and only text as keys."""


def code_key(row: Row, question: str, answer: Any) -> tuple[Key, str] | None:
    """The key of a programming task, and what to ask, or `None` if the row is no such task."""
    setup = _source(row.take("test_imports", "test_setup_code", "setup"))
    if (asserts := structure(row.take("test_list"))) is not None:
        tests = _source(asserts)
        # MBPP's text never names the function, so its first test has to.
        shown = _source(asserts[:1]) if isinstance(asserts, list) else tests.partition("\n")[0]
        return Key(tests=tests, setup=setup), f"{question}\nYour code should pass this test:\n{shown}"
    if row.peek("entry_point") is not None and row.peek("test") is not None:
        tests, entry_point = _source(row.take("test")), as_text(row.take("entry_point"))
        if defines(question, entry_point):
            key = Key(tests=tests, entry_point=entry_point, setup=f"{question}\n")
            return key, f"Complete this Python function.\n\n```python\n{question}\n```"
        return Key(tests=tests, entry_point=entry_point, setup=setup), question
    if (given := _tests_in(row, answer)) is None:
        return None
    starter = str(row.peek("starter_code") or "").strip("\n")
    if starter.strip() and starter.strip() not in question:
        question += f"\n\nStart from this code:\n```python\n{starter}\n```"
    if (pairs := _pairs(given)) is None:
        name = row.take("entry_point")
        return Key(tests=_source(given), entry_point=name and as_text(name), setup=setup), question
    if not (name := _function_name(row, given)):
        return Key(cases=tuple((_stream(stdin), _stream(stdout)) for stdin, stdout in pairs)), question
    function = f"Solution().{name}" if "class Solution" in question else name
    tests = _CALLS.format(calls=[_call(*pair) for pair in pairs], function=function)
    question += "" if name in question else f"\n\nName the function `{name}`."
    return Key(tests=tests, entry_point=function.partition("(")[0], setup="from typing import *"), question


def _tests_in(row: Row, answer: Any) -> Any:
    tests = structure(row.take(*_TESTS) or row.inside("verifier_metadata", "unit_tests"))  # That is NeMo Gym's.
    if tests is not None:
        return tests
    if "assert" in str(row.peek("test")):
        return row.take("test")
    if isinstance(tests := structure(answer), dict):
        tests = next(
            (tests[name] for name in ("functional", "pytest", "assert_case", "test_cases") if name in tests), tests
        )
    lines = tests if isinstance(tests, list) else [tests]
    if any(
        isinstance(line, str) and "assert" in line and re.search(r"^\s*assert[ (].*[(=]", line, re.M) for line in lines
    ):
        return tests
    paired = lines and all(
        isinstance(each, dict) and {"input", "output"} <= {key.rstrip("s") for key in each} for each in lines
    )
    return tests if paired else None


def _pairs(tests: Any) -> list[Any] | None:
    """Inputs with their outputs, from `{inputs, outputs}`, a list of `{input, output}`, or a list of pairs."""
    if isinstance(tests, dict) and {"inputs", "outputs"} <= set(tests):
        try:
            tests = [list(pair) for pair in zip(tests["inputs"], tests["outputs"], strict=True)]
        except (TypeError, ValueError):
            raise UsageError("the tests need a list of inputs, and a list of as many outputs.") from None
    if not isinstance(tests, list) or not all(isinstance(each, dict | list) for each in tests):
        return None
    pairs = [[each.get("input"), each.get("output")] if isinstance(each, dict) else each for each in tests]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise UsageError("the tests need at least one case, and each needs an input and an output.")
    return pairs


def _function_name(row: Row, tests: Any) -> str | None:
    first = tests[0] if isinstance(tests, list) else tests
    first = first if isinstance(first, dict) else {}
    inner = first["metadata"] if isinstance(first.get("metadata"), dict) else {}
    name = first.get("fn_name") or inner.get("func_name") or row.inside("metadata", "func_name") or row.peek("fn_name")
    if not str(name).isidentifier() or (name is None and first.get("testtype") == "functional"):
        raise UsageError("the tests call a function, and need its name as `fn_name`.")
    return name and str(name)


def _call(arguments: Any, result: Any) -> tuple[list[Any], list[Any]]:
    """A call's arguments, and the results that are right. APPS wraps some results in a list, and not others."""
    if isinstance(arguments, str):  # LiveCodeBench has a line of JSON for each value.
        *arguments, result = (structure(f"[{line}]")[0] for line in [*arguments.splitlines(), result])
        return arguments, [result]
    if not isinstance(arguments, list):
        raise UsageError("the input of each call must be a list of arguments.")
    return arguments, [result, *(result if isinstance(result, list) and len(result) == 1 else [])]


def _stream(value: Any) -> str:
    """APPS gives some inputs and outputs as lists of lines."""
    lines = value if isinstance(value, list) else [value]
    if not all(isinstance(line, str) for line in lines):
        raise UsageError("each test case needs an input and an output, as text.")
    return "\n".join(lines)


def _source(value: Any) -> str:
    value = structure(value)
    lines = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(line, str) for line in lines):
        raise UsageError("tests must be Python source, a list of assert statements, or pairs of input and output.")
    return "\n".join(lines)
