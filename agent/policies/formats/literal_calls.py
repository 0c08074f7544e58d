"""Formats whose arguments are literals, but not JSON: Python's calls, and Gemma 4's objects."""

import re
from collections.abc import Sequence
from typing import Any

from workings.policies.formats.base import Call, Malformed, MarkedFormat, Tools, to_json
from workings.policies.formats.values import ContentParser, as_arguments

_STRING = r"""'(?>(?:[^'\\]++|\\.)*)'|"(?>(?:[^"\\]++|\\.)*)\""""
_QUOTE = '<|"|>'
_QUOTED = r'<\|"\|>.*?<\|"\|>'


class PythonCalls(MarkedFormat):
    """Calls with keyword arguments between two marks: as a list, or one on each line."""

    _parser = ContentParser("python-call-list")
    _strings_and_breaks = re.compile(rf"({_STRING})|(?<=\))\s*+(?=\w)", re.DOTALL)

    def __init__(self, name: str, opener: str, closer: str, *, as_list: bool) -> None:
        self.name, self._opener, self.closer, self._as_list = name, opener, closer, as_list
        self.usage = "Write calls as: " + self.write([Call("TOOL", {"PARAMETER": "VALUE"})], ())
        self.marker = re.compile(re.escape(opener))
        # The closing mark is data inside a string.
        self._body = re.compile(rf"""((?>(?:{_STRING}|[^'"<]++)*)){re.escape(closer)}""", re.DOTALL)

    def openers(self, tools: Tools) -> tuple[str, ...]:
        return (self._opener,)

    def _read(self, speech: str, marker: re.Match[str], tools: Tools) -> tuple[list[Call], int]:
        if not (body := self._body.match(speech, marker.end())):
            raise Malformed("a string or the call is not closed")
        # Some templates teach their model to write a line break inside a string as it is.
        text = self._strings_and_breaks.sub(lambda found: found[0].replace("\n", r"\n") if found[1] else ",", body[1])
        calls = self._parser.parse(text if self._as_list else f"[{text}]", "it must give literal arguments by name")
        if not calls:
            raise Malformed("it names no function")
        return [Call(call["name"], call["arguments"]) for call in calls], body.end()

    def write(self, calls: Sequence[Call], tools: Tools) -> str:
        written = [
            f"{name}({', '.join(f'{key}={to_json(value)}' for key, value in arguments.items())})"
            for name, arguments, _ in calls
        ]
        return self._opener + (f"[{', '.join(written)}]" if self._as_list else "\n".join(written)) + str(self.closer)


class Gemma4(MarkedFormat):
    name = "gemma4"
    usage = f"Write each call as: <|tool_call>call:TOOL{{PARAMETER:{_QUOTE}VALUE{_QUOTE}}}<tool_call|>"
    marker = re.compile(r"<\|tool_call>")
    closer = "<tool_call|>"
    _call = re.compile(
        rf"\s*+call:(?P<name>[^\s{{<]++)(?P<arguments>(?>(?:(?>{_QUOTED})|[^<]++)*))<tool_call\|>", re.DOTALL
    )
    _parser = ContentParser("json", string_delims=[[_QUOTE, _QUOTE]])
    # transformers would quote only those keys that are one word.
    _strings_and_keys = re.compile(rf'{_QUOTED}|"(?>(?:[^"\\]++|\\.)*)"|(?<=[{{,])\s*+([^{{}}\[\],:"<]++):', re.DOTALL)

    def openers(self, tools: Tools) -> tuple[str, ...]:
        return ("<|tool_call>",)

    def _read(self, speech: str, marker: re.Match[str], tools: Tools) -> tuple[list[Call], int]:
        if not (call := self._call.match(speech, marker.end())):
            raise Malformed("it names no function, or a string or the call is not closed")
        text = self._strings_and_keys.sub(
            lambda found: f"{to_json(found[1].strip())}:" if found[1] else found[0], call["arguments"]
        )
        arguments = self._parser.parse(text, "its arguments are not written as they should be")
        return [Call(call["name"], as_arguments(arguments or {}))], call.end()

    def write(self, calls: Sequence[Call], tools: Tools) -> str:
        return "".join(f"<|tool_call>call:{call.name}{_gemma(call.arguments)}{self.closer}" for call in calls)


def _gemma(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_gemma, value))}]"
    return (
        f"{_QUOTE}{value}{_QUOTE}" if isinstance(value, str) and not re.search("[\x01\x02]", value) else to_json(value)
    )


LITERAL = (
    Gemma4(),
    PythonCalls("lfm2", "<|tool_call_start|>", "<|tool_call_end|>", as_list=True),
    PythonCalls("olmo3", "<function_calls>", "</function_calls>", as_list=False),
)
