"""Qwen3-Coder's calls. They look like XML but are not: values are raw text, and their types come from the schema."""

import re
from collections.abc import Sequence

from workings.policies.formats.base import Call, Malformed, Tools, to_json
from workings.policies.formats.json_calls import MarkedFormat
from workings.policies.formats.values import find_tool, typed

_FUNCTION = re.compile(r"\s*<function=([^<>\n]+)>")
_PARAMETER = re.compile(r"\s*<parameter=([^<>\n]+)>\n?")
# A closing tag is data unless what follows it continues the call.
_VALUE_END = re.compile(r"</parameter>(?=\s*+(?:<parameter=|</function>))")
_END = re.compile(r"\s*</function>(?:\s*</tool_call>)?")


class Qwen3Xml(MarkedFormat):
    name = "qwen3_xml"
    usage = (
        "Write each call as:\n"
        "<tool_call>\n<function=TOOL>\n<parameter=PARAMETER>\nVALUE\n</parameter>\n</function>\n</tool_call>"
    )
    # These models are known to leave out the outer tag.
    marker = re.compile(r"<tool_call>|(?P<bare><function=)")
    closer = "</tool_call>"

    def openers(self, tools: Tools) -> tuple[str, ...]:
        return ("<tool_call>", "<function=")

    def _read(self, speech: str, marker: re.Match[str], tools: Tools) -> tuple[list[Call], int]:
        if not (function := _FUNCTION.match(speech, marker.start() if marker["bare"] else marker.end())):
            raise Malformed("it names no function")
        name, at = function[1].strip(), function.end()
        tool, arguments = find_tool(tools, name), {}
        while (opening := _PARAMETER.match(speech, at)) and (closing := _VALUE_END.search(speech, opening.end())):
            key, at = opening[1].strip(), closing.end()
            arguments[key] = typed(speech[opening.end() : closing.start()].removesuffix("\n"), tool, key)
        # A value that was left open has swallowed the next parameter, or the end of its call.
        absent = {*((tool and tool.parameters.get("properties")) or ())} - arguments.keys()
        signs = ["\n</function>\n</tool_call>", *(f"\n<parameter={key}>\n" for key in absent)]
        if not (end := _END.match(speech, at)) or any(speech.find(sign, function.end(), at) >= 0 for sign in signs):
            raise Malformed("a parameter or the function is not closed")
        return [Call(name, arguments)], end.end()

    def write(self, calls: Sequence[Call], tools: Tools) -> str:
        return "\n".join(map(_written, calls))


def _written(call: Call) -> str:
    parameters = "".join(
        f"<parameter={key}>\n{value if isinstance(value, str) else to_json(value)}\n</parameter>\n"
        for key, value in call.arguments.items()
    )
    return f"<tool_call>\n<function={call.name}>\n{parameters}</function>\n</tool_call>"
