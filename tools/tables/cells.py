"""Reads one cell as text, a list or objects, however a table had to write it."""

import ast
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from workings.sandboxes.guest.grading.tagged import MAX_DEPTH
from workings.tools.errors import UsageError
from workings.tools.tables.delimited import LocalNumber
from workings.tools.tables.json_rows import parse_json

_ITEM = r"""(?:'(?>(?:\\.|[^'\\]++)*)'|"(?>(?:\\.|[^"\\]++)*)"|-?\d++(?:\.\d*+)?)"""
_PRINTED_ARRAY = re.compile(rf"\[ *+{_ITEM}(?:\s++{_ITEM})+ *\]")


def is_blank(value: object) -> bool:
    """Zero and `False` are values. A table's empty cell is `None`, NaN or spaces."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and value != value)


def plain(value: Any, depth: int = 0) -> Any:
    """A value as JSON would hold it."""
    if value is None or type(value) is str or isinstance(value, LocalNumber | int):
        return value
    if depth > MAX_DEPTH:
        raise UsageError(f"a value is nested more than {MAX_DEPTH} deep.")
    if isinstance(value, float | Decimal):
        return float(value)
    if isinstance(value, Mapping):
        return {str(key): plain(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, depth + 1) for each in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return float("nan")
    return plain(value.tolist(), depth + 1) if hasattr(value, "tolist") else str(value)


def as_text(value: object) -> str:
    """A scalar as a person would write it: 36.0 is 36, and 1e-07 is 0.0000001."""
    if isinstance(value, float):
        text = format(Decimal(str(value)), "f")
        return text.rstrip("0").removesuffix(".") if "." in text else text
    if isinstance(value, dict | list):
        raise UsageError(f"expected text or a number, and found {str(value)[:80]}.")
    return str(value).strip()


def structure(value: Any) -> Any:
    """A list or object that was saved as JSON, or as Python or numpy print it. Any other value is left as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    with suppress(ValueError):
        return plain(parse_json(text))
    if printed := _PRINTED_ARRAY.fullmatch(text):  # Python would join its items into one.
        text = f"[{', '.join(re.findall(_ITEM, text))}]"
    with (
        suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="error"),
    ):
        if (printed or "'" in text) and isinstance(found := ast.literal_eval(text), list | dict):
            return plain(found)
    return value


def objects_of(value: Any, what: str) -> tuple[dict[str, Any], ...]:
    value = structure(value)
    value = [value] if isinstance(value, dict) else value
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise UsageError(f"{what} must be a list of objects.")
    return tuple(value)
