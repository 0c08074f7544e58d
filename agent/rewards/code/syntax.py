"""Questions about Python source that are answered without running it."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
"""What the parser raises for bad source, null bytes and deep nesting."""

_FILENAME = "<graded source>"
# An invalid escape in a model's code is no news for our user's terminal.
warnings.filterwarnings("ignore", module=_FILENAME)


def parse(source: str) -> ast.Module:
    return ast.parse(source, _FILENAME)


def try_parse(source: str) -> ast.Module | None:
    try:
        return parse(source)
    except UNREADABLE:
        return None


def compiles(source: str) -> bool:
    """Stricter than parsing, which allows a `return` outside a function."""
    try:
        compile(source, _FILENAME, "exec", dont_inherit=True)
    except UNREADABLE:
        return False
    return True


def unparse(statements: list[ast.stmt]) -> str:
    return "\n".join(map(ast.unparse, statements))


def global_names(source: str) -> tuple[set[str], set[str]]:
    """The module-level names that the source binds, and those that it reads from any scope."""
    bound, read = set(), set()
    tables = [top := symtable.symtable(source, _FILENAME, "exec")]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                if symbol.is_referenced():
                    read.add(symbol.get_name())
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(symbol.get_name())
    return bound, read


def defines(source: str, name: str) -> bool:
    """Whether a line starts a function or class of this name, in text that need not be valid Python."""
    return name in re.findall(r"^(?:async def|def|class) (\w+)", source, re.MULTILINE)


def names_in(node: ast.AST) -> Iterator[str]:
    return (each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def is_stub(node: ast.stmt) -> bool:
    """Whether a definition is only a signature for the solution to fill in."""
    if isinstance(node, ast.ClassDef):
        methods = [each for each in node.body if isinstance(each, DEFINITIONS)]
        return bool(methods) and all(map(is_stub, methods))
    return isinstance(node, DEFINITIONS) and all(map(_does_nothing, node.body))


def _does_nothing(node: ast.stmt) -> bool:
    if isinstance(node, ast.Raise):
        return "NotImplementedError" in names_in(node)
    return isinstance(node, (ast.Pass, *IMPORTS)) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )
