"""Tools as Python functions: their signatures, and calls of them. Code is only ever parsed here, never run."""

import ast
import keyword
import warnings
from contextlib import suppress
from typing import Any

from workings.policies.formats.base import Call, Malformed, Tools, to_json
from workings.policies.formats.values import find_tool, whole_json
from workings.tools.base import ToolSpec

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_TYPE_NAMES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}
_FILENAME = "<fenced block>"
# `catch_warnings` would also undo the filters that other threads set meanwhile.
warnings.filterwarnings("ignore", module=_FILENAME)


def statements(code: str) -> list[ast.stmt]:
    """Empty if the code does not parse."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse(code, _FILENAME).body
    return []


def only_defines(body: list[ast.stmt]) -> bool:
    """Whether code defines a function or class and does nothing that could show a result."""
    names = {node.name for node in body if isinstance(node, _DEFINITIONS)}

    def inert(node: ast.stmt) -> bool:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            return not any(isinstance(each, ast.Name) and each.id in names for each in ast.walk(node))
        docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return docstring or isinstance(node, (*_DEFINITIONS, ast.Import, ast.ImportFrom))

    return bool(names) and all(map(inert, body))


def read_calls(body: list[ast.stmt], tools: Tools) -> list[Call]:
    """The calls in code that only calls tools with literal arguments, and names or prints the results. Else none."""
    calls = []
    try:
        for statement in body:
            if not isinstance(statement, ast.Expr | ast.Assign):
                return []
            value = statement.value
            for node in value.args if isinstance(value, ast.Call) and _name(value.func) == "print" else [value]:
                if isinstance(node, ast.Call) and (tool := find_tool(tools, _name(node.func))):
                    calls.append(_call(node, tool))
                elif node is value or not isinstance(node, ast.Name | ast.Constant):
                    return []
    except (ValueError, TypeError, OverflowError, RecursionError):
        return []
    return calls


def _name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _call(node: ast.Call, tool: ToolSpec) -> Call:
    names = list(tool.parameters.get("properties") or ())[: len(node.args)]
    pairs = [*zip(names, node.args, strict=True), *((each.arg, each.value) for each in node.keywords)]
    arguments = {name: ast.literal_eval(value) for name, value in pairs if name}
    if len(arguments) < len(pairs):
        raise Malformed("an argument is given twice, or unpacked")
    return Call(tool.name, whole_json(to_json(arguments)))


def is_spellable(*names: str) -> bool:
    """Whether Python can write a call with this tool's name, then these parameters."""
    words = [*names[0].split("."), *names[1:]]
    return names[0] != "print" and all(w.isascii() and w.isidentifier() and not keyword.iskeyword(w) for w in words)


def write_call(call: Call) -> str:
    values = (to_json(value) if isinstance(value, str) else repr(value) for value in call.arguments.values())
    return f"print({call.name}({', '.join(map('{}={}'.format, call.arguments, values))}))"


def signature(tool: ToolSpec) -> str:
    """One line for the function, and one for each parameter whose schema says more than its type."""
    parameters, notes = [], []
    for name, schema in (tool.parameters.get("properties") or {}).items():
        rest: dict[str, Any] = dict(schema) if isinstance(schema, dict) else {}
        kind = f": {_TYPE_NAMES[rest.pop('type')]}" if str(rest.get("type")) in _TYPE_NAMES else ""
        default = repr(rest.pop("default")) if "default" in rest else "..."
        parameters.append(name + kind + ("" if name in tool.parameters.get("required", ()) else f" = {default}"))
        rest.pop("title", None)
        if note := " ".join(filter(None, (str(rest.pop("description", "")), to_json(rest) if rest else ""))):
            notes.append(f"  # {name}: {note}")
    if definitions := tool.parameters.get("$defs"):
        notes.append(f"  # $defs: {to_json(definitions)}")
    return "\n".join([f"{tool.name}({', '.join(parameters)})  # {tool.description}", *notes])
