"""A scripted reply in each server's documented format, whole or as the chunks of a stream."""

import json
from dataclasses import dataclass


@dataclass
class Say:
    """A reply. Chat servers send the text fields, and token servers `ids`, or else `content` encoded."""

    content: str = ""
    calls: tuple = ()
    """Pairs of a name and its arguments: an object, or text to send as it is."""
    reasoning: str = ""
    finish: str | None = None
    ids: list | None = None


def logprob(token):
    return -(1 + token % 7) / 8


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def chat(say, ask):
    calls = [
        {"id": f"call_{ask.turn}_{index}", "type": "function", "function": {"name": name, "arguments": _text(given)}}
        for index, (name, given) in enumerate(say.calls)
    ]
    finish = say.finish or ("tool_calls" if calls else "stop")
    usage = {"prompt_tokens": ask.size, "completion_tokens": _size(say), "total_tokens": ask.size + _size(say)}
    head = {"id": f"chat-{ask.turn}", "created": 0, "model": ask.body.get("model")}
    if not ask.stream:
        message = {"role": "assistant", "content": say.content or None}
        message |= ({"tool_calls": calls} if calls else {}) | ({"reasoning": say.reasoning} if say.reasoning else {})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return [head | {"object": "chat.completion", "choices": [choice], "usage": usage}]
    deltas = [{"role": "assistant"}, *({"reasoning": piece} for piece in pieces(say.reasoning))]
    deltas += [{"content": piece} for piece in pieces(say.content)]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": call["function"]["name"]}}]})
        for piece in pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    head["object"] = "chat.completion.chunk"
    return [head | {"choices": [{"index": 0} | choice]} for choice in choices] + [
        head | {"choices": [], "usage": usage}
    ]


def ollama(say, ask):
    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in say.calls]
    end = {"done": True, "done_reason": say.finish or "stop", "prompt_eval_count": ask.size, "eval_count": _size(say)}
    if not ask.stream:
        return [{"message": {"content": say.content, "thinking": say.reasoning, "tool_calls": calls}} | end]
    messages = [{"thinking": piece} for piece in pieces(say.reasoning)]
    messages += [{"content": piece} for piece in pieces(say.content)] + [{"tool_calls": [call]} for call in calls]
    return [{"message": {"content": ""} | each, "done": False} for each in messages] + [{"message": {}} | end]


def vllm(say, ask):
    def chunk(ids, finish):
        logprobs = {"token_logprobs": list(map(logprob, ids))}
        return {"choices": [{"text": "...", "token_ids": ids, "logprobs": logprobs, "finish_reason": finish}]}

    if not ask.stream:
        return [chunk(say.ids, say.finish)]
    return [*(chunk([each], None) for each in say.ids[:-1]), chunk(say.ids[-1:], say.finish)]


def sglang(say, ask):
    def chunk(ids, finish):
        triples = [[logprob(each), each, None] for each in ids]
        meta = {"completion_tokens": len(ids), "output_token_logprobs": triples, "finish_reason": finish}
        return {"text": "...", "output_ids": ids, "meta_info": meta}

    ends = range(1, len(say.ids)) if ask.stream else ()
    return [*(chunk(say.ids[:end], None) for end in ends), chunk(say.ids, {"type": say.finish})]


def llama_cpp(say, ask):
    def chunk(ids):
        return {"tokens": ids, "completion_probabilities": [{"id": each, "logprob": logprob(each)} for each in ids]}

    end = {"stop": True, "stop_type": {"stop": "eos", "length": "limit"}.get(say.finish, "none"), "truncated": False}
    return [*(chunk([each]) for each in say.ids), {"tokens": []} | end] if ask.stream else [chunk(say.ids) | end]


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _size(say):
    return len(f"{say.reasoning} {say.content}".split()) + sum(4 + len(_text(each).split()) for _, each in say.calls)
