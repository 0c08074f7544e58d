"""What a row shows the model: its question, with the passage that it is about, and never a worked solution."""

import re
from typing import Any

from workings.errors import UsageError
from workings.runs.tasks.columns import Row
from workings.runs.tasks.layout import Layout
from workings.tools.tables.cells import as_text, is_blank, objects_of, structure
from workings.turn import Message, ToolCall, Turn

QUESTIONS = (
    ("question", "problem", "prompt", "messages", "query"),
    ("instruction", "input", "text", "task"),
    ("conversations", "conversation", "question_stem", "question_content", "problem_statement", "content"),
)
"""Names by rank: a later list is looked at only if the row has none of an earlier one."""
PASSAGES = ("passage", "body", "context", "story", "paragraph", "article", "table")

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user", "tool": "tool"}
_ROLES |= {"assistant": "assistant", "gpt": "assistant"}
_PLACEHOLDER = re.compile(r"(?:\\[A-Za-z]+|[_^])(?:\{[^{}]*\})+|\{([^\W\d][\w .-]*)\}")
_FORMS = (
    (r"<answer>", "<answer>%s</answer>"),
    (r"\\boxed ?\{(?:[\W_]*|(?i:[^{}]*answer[^{}]*))\}|\b(?:in|within|inside|using) \W{0,2}\\boxed", r"\boxed{%s}"),
    (r"""(?:["'`]|after )####""", "#### %s"),
    (r"""(?i:["'`](?:final )?answer:|\banswer: [$<\[][a-z ]{4})""", "Answer: %s"),
)
_FORM = re.compile("|".join(f"({sign})" for sign, _ in _FORMS))


def prompt_of(row: Row, layout: Layout) -> tuple[list[Message], str | None]:
    """The messages, which end with the user's, and any reply that the row gave after them."""
    question = _question(row, layout)
    messages, reply = messages_of(question), None
    if len(messages) > 1 and messages[-1]["role"] == "assistant":
        reply = messages.pop()["content"]
    if messages[-1]["role"] != "user" or is_blank(messages[-1]["content"]):
        raise UsageError("the messages must end with the user's question, or the model would be shown an answer.")
    if isinstance(question, str) and len(messages) == 1 and not layout.question_template:
        passages = (text.strip() for name in row.among(PASSAGES) if isinstance(text := row.peek(name), str))
        unseen = [text for text in passages if text not in question and structure(text) is text]
        messages[0]["content"] = "\n\n".join([*unseen, messages[0]["content"]])
    if messages[0]["role"] != "system" and (system := row.take("system", "system_prompt")):
        messages.insert(0, {"role": "system", "content": as_text(system)})
    return messages, reply


def answer_form(messages: list[Message]) -> str:
    """How the prompt itself asks for the answer to be marked, if it does."""
    for message in reversed(messages):
        text = message["content"] if message["role"] in ("system", "user") else ""
        if ("nswer" in text or "NSWER" in text or "\\boxed" in text) and (found := _FORM.search(text)):
            return _FORMS[(found.lastindex or 1) - 1][1]
    return ""


def filled_in(template: str, row: Row) -> str:
    """Braces that belong to LaTeX are left alone, and `\\n`, as a shell passes it, is a new line."""

    def cell(found: re.Match[str]) -> str:
        value = row.named(found[1], "--question-template") if found[1] else found[0]
        lines = value if isinstance(value, list) else [] if value is None else [value]
        return "\n".join(str(each) if isinstance(each, list | dict) else as_text(each) for each in lines)

    return _PLACEHOLDER.sub(cell, re.sub(r"\\n(?![a-z])", "\n", template))


def _question(row: Row, layout: Layout) -> Any:
    if layout.question_template:
        question = filled_in(layout.question_template, row)
    elif layout.question_column:
        question = row.named(layout.question_column, "--question-column")
    elif (question := row.inside("responses_create_params", "input")) is None:  # That is NeMo Gym's.
        question = _usual_question(row)
    if isinstance(question, dict) and "stem" in question:  # ARC's and CommonsenseQA's, which hold their options too.
        question = question["stem"]
    if is_blank(question):
        raise UsageError("the question is empty.")
    return question


def _usual_question(row: Row) -> Any:
    """Of several columns, the one that holds what the others do, as a chat prompt holds its bare question."""
    if not (names := next(filter(None, map(row.among, QUESTIONS)), None)):
        raise row.error("no column holds the question; name one with --question-column")
    filled = {name: value for name in names if (value := row.take(name)) is not None}
    if len(filled) < 2:
        return next(iter(filled.values()), None)
    texts = {name: "\n".join(each["content"] for each in messages_of(value)) for name, value in filled.items()}
    fullest = max(reversed(texts), key=lambda name: len(texts[name]))
    if all(text in texts[fullest] for text in texts.values()) and (
        # A longer text may be the question followed by its solution.
        fullest in ("prompt", "messages") or len(set(texts.values())) == 1
    ):
        return filled[fullest]
    if filled.keys() == {"instruction", "input"}:  # Alpaca's.
        return "\n\n".join(texts.values())
    raise row.error(f"{' or '.join(filled)} could be the question; choose with --question-column")


def messages_of(question: Any) -> list[Message]:
    turns = structure(question)
    if isinstance(turns, list) and len(turns) == 1 and isinstance(turns[0], list):
        turns = turns[0]  # BFCL wraps each user turn's messages in a list.
    if isinstance(turns, list) and turns and all(isinstance(t, dict) and ("role" in t or "from" in t) for t in turns):
        return [_message(turn) for turn in turns]
    if isinstance(question, dict | list):
        raise UsageError("the question must be text, or one list of messages that each have a role and a content.")
    return [{"role": "user", "content": as_text(question)}]


def _message(turn: dict[str, Any]) -> Message:
    if "role" not in turn:  # ShareGPT's.
        turn = {"role": turn["from"], "content": turn.get("value")}
    role, content = _ROLES.get(str(turn["role"])), turn.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("text") for part in content):
        content = "\n".join(as_text(part["text"]) for part in content)
    calls = calls_of(turn.get("tool_calls") or [])
    if problem := next((call.error for call in calls if call.error), None):
        raise UsageError(f"a message has a call, and {problem}.")
    if role is None or not (isinstance(content, str) or (calls and content is None)):
        raise UsageError("a message needs text as its content, and one of the roles system, user, assistant, tool.")
    # Parquet gives every message the keys of all the others, as nulls.
    given = {key: value for key, value in turn.items() if value is not None}
    return given | Turn("", content or "", calls=calls).as_message() | {"role": role}


def calls_of(value: Any) -> tuple[ToolCall, ...]:
    """Calls as `{name, arguments}`, or in OpenAI's wrapping of that."""
    calls = []
    for index, each in enumerate(objects_of(value, "tool_calls")):
        function = each.get("function", each)
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise UsageError("each of tool_calls needs a name and arguments.")
        arguments = structure(function.get("arguments", {}))
        valid = isinstance(arguments, dict)
        error = None if valid else "its arguments are not a JSON object"
        calls.append(ToolCall(str(each.get("id") or index), function["name"], arguments if valid else {}, error))
    return tuple(calls)
