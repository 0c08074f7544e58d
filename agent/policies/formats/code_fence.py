"""Calls as Markdown code blocks, which models with no training in tools already write.

A block tagged with a tool's name calls that tool, and ends the turn. Any other block is speech. So is Python that only
defines things or that follows a line starting "Final answer": that is how a coding task is answered.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workings.policies.formats.base import Call, Malformed, Span, ToolFormat, Tools, to_json
from workings.policies.formats.values import find_tool, read_input, sole_parameter
from workings.tools.base import ToolSpec
from workings.trace import Message, ToolCall, Turn

_OPENING = re.compile(r"(?<!`)(?P<ticks>`{3,}+)[ \t]*+(?P<tag>[^\s`]*+)[ \t\r]*+\n")
_FINAL = re.compile(r"^[ \t#*]*final answer\b", re.IGNORECASE | re.MULTILINE)
_PYTHON_TAGS = ("python", "py", "python3")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

# A question, its solution for each tool that has examples, the result and the answer. Small models box their answers
# far more often if the examples are asked as tasks are, and answered in one fixed phrase.
_EXAMPLES: tuple[tuple[str, dict[str, str], str, str], ...] = (
    (
        "A crate holds 24 jars. Mia buys 7 crates and breaks 5 jars. How many jars are left?",
        {"python": "bought = 7 * 24\nleft = bought - 5\nprint(left)", "calculator": "7 * 24 - 5"},
        "163",
        "163",
    ),
    (
        "A lamp costs $18 and a desk costs half as much. What do they cost together?",
        {"python": "lamp = 18\ndesk = lamp / 2\nprint(lamp + desk)", "calculator": "18 + 18 / 2"},
        "27.0",
        "27",
    ),
)


class Block(NamedTuple):
    start: int
    end: int
    tag: str
    body: str
    closed: bool


def blocks(text: str) -> Iterator[Block]:
    """The fenced blocks of a text. A closing fence starts or ends a line, and is as long as the opening one."""
    at = 0
    while opening := _OPENING.search(text, at):
        fence = f"(?<!`){opening['ticks']}`*+"
        closing = re.compile(rf"^[ \t]*+{fence}|{fence}(?=[ \t\r]*+$)", re.MULTILINE).search(text, opening.end())
        stop, at = closing.span() if closing else (len(text), len(text))
        body = textwrap.dedent(text[opening.end() : stop]).removesuffix("\n")
        yield Block(opening.start(), at, opening["tag"], body, closing is not None)


class CodeFence(ToolFormat):
    name = "code_fence"
    usage = "To use a tool, write a code block tagged with its name, and stop."
    single_call = True

    def openers(self, tools: Tools) -> tuple[str, ...]:
        return ("```",)

    def stop_strings(self, tools: Tools) -> tuple[str, ...]:
        return ("```output",) if tools else ()

    def checkpoints(self, tools: Tools) -> tuple[str, ...]:
        return ("```\n", "```output") if tools else ()

    def spans(self, speech: str, tools: Tools) -> Iterator[Span]:
        python, final = _python(tools), _FINAL.search(speech)
        definitions: list[str] = []
        for block in blocks(speech):
            if final and final.start() < block.start:
                return
            is_code = python is not None and block.tag.lower() in _PYTHON_TAGS
            tool = python if is_code else find_tool(tools, block.tag)
            if tool is None:
                continue
            if is_code and _only_defines(block.body):
                definitions.append(block.body)
                continue
            try:
                if not block.closed:
                    raise Malformed("the block is not closed")
                # Code may use what the message defined in earlier blocks.
                code = {sole_parameter(tool) or "": "\n\n".join([*definitions, block.body])}
                call = Call(tool.name, code if is_code else read_input(block.body, tool))
            except Malformed as why:
                yield self._invalid(speech, block.start, block.end, why)
            else:
                yield Span(block.start, block.end, [call])

    def write(self, calls: Sequence[Call], tools: Tools) -> str:
        return "\n".join(_fenced(call.name, _body(call, tools)) for call in calls)

    def _instructions(self, tools: Tools) -> str:
        python = _python(tools)
        parts = []
        if python:
            parts.append("Solve problems by writing Python that prints the result. Read its output, then answer.")
        if others := [tool for tool in tools if tool is not python]:
            parts += [f"{self.usage} Its output comes back to you. The tools:", *map(_described, others)]
        return "\n\n".join(parts)

    def _examples(self, tools: Tools) -> list[Message]:
        tool = _python(tools) or find_tool(tools, "calculator")
        if tool is None or (parameter := sole_parameter(tool)) is None:
            return []
        messages: list[Message] = []
        for question, solutions, result, answer in _EXAMPLES:
            call = ToolCall("", tool.name, {parameter: solutions[tool.name]})
            messages += [
                {"role": "user", "content": question + "\n\nPut your final answer in \\boxed{}."},
                Turn("", "", calls=(call,)).as_message(),
                {"role": "tool", "content": result},
                {"role": "assistant", "content": f"The answer is \\boxed{{{answer}}}."},
            ]
        return messages

    def _write_result(self, content: str) -> str:
        # Without the question, small models take a result for a new topic and ramble.
        return f"{_fenced('output', content.rstrip())}\nWhat is the answer?"


def _python(tools: Tools) -> ToolSpec | None:
    tool = find_tool(tools, "python")
    return tool if sole_parameter(tool) else None


def _only_defines(code: str) -> bool:
    """Whether code defines a function or class and does nothing that could show a result."""
    if "def " not in code and "class " not in code:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    names = {node.name for node in body if isinstance(node, _DEFINITIONS)}

    def inert(node: ast.stmt) -> bool:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            return not any(isinstance(each, ast.Name) and each.id in names for each in ast.walk(node))
        docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return docstring or isinstance(node, (*_DEFINITIONS, ast.Import, ast.ImportFrom))

    return bool(names) and all(map(inert, body))


def _fenced(tag: str, body: str) -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", body))]) + "`"
    return f"{fence}{tag}\n{body}\n{fence}"


def _body(call: Call, tools: Tools) -> str:
    """Bare text where that reads back the same, and JSON otherwise."""
    tool = find_tool(tools, call.name)
    value = call.arguments.get(sole_parameter(tool) or "")
    if len(call.arguments) != 1 or not isinstance(value, str):
        return to_json(call.arguments)
    bare = tool is _python(tools) or (value[:1].strip() not in ("", "{") and read_input(value, tool) == call.arguments)
    return value if bare else to_json(call.arguments)


def _described(tool: ToolSpec) -> str:
    """A tool's description and the shape of its block. Small models are spared the schema where it adds nothing."""
    properties: dict[str, Any] = tool.parameters.get("properties") or {}
    name, schema = next(iter(properties.items()), ("", None))
    lines = [f"{tool.name}: {tool.description}"]
    if len(properties) == 1 and isinstance(schema, dict) and schema.get("type") == "string" and "enum" not in schema:
        sample = f"<{schema.get('description') or name}>"
    else:
        sample = "{" + ", ".join(f"{to_json(key)}: ..." for key in tool.parameters.get("required") or properties) + "}"
        lines += [f"Schema: {to_json(tool.parameters)}"] if properties else []
    return "\n".join([*lines, _fenced(tool.name, sample)])
