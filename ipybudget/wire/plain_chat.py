"""Shortcuts for the call that runs make by the thousand: Chat Completions with plain text or function calls.

Each lists the fields that it understands, and leaves anything else to `chat`, which would read the same.
"""

from sys import intern

from ipybudget.core.messages import Message, ToolCall
from ipybudget.core.usage import Tokens
from ipybudget.wire.format import Json, Prompt, Reply
from ipybudget.wire.values import LARGEST_COUNT

ROLES = ("user", "assistant", "system")
_REQUEST = {"model", "messages", "stream", "temperature", "top_p", "seed", "stop", "response_format"}
_REPLY = {"id", "object", "created", "model", "choices", "usage", "service_tier", "system_fingerprint"}
_CHOICE = {"index", "message", "finish_reason", "logprobs"}
_MESSAGE = {"role", "content", "refusal", "annotations"}
_MESSAGE_WITH_CALLS = {*_MESSAGE, "tool_calls"}
_USAGE = {"prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details", "completion_tokens_details"}
_ODD_SHAPE = (LookupError, TypeError, ValueError, AttributeError)


def plain_prompt(body: Json) -> Prompt | None:
    model, given, messages = body.get("model"), body.get("messages"), []
    if not _REQUEST.issuperset(body) or body.get("stream"):
        return None
    if not model or type(model) is not str or type(given) is not list:
        return None
    try:
        for message in given:
            role, text = message["role"], message["content"]
            if len(message) > 2 or role not in ROLES or type(text) is not str:
                return None
            messages.append(Message(intern(role), text))
    except _ODD_SHAPE:
        return None
    return Prompt(intern(model), messages)  # interned, since every record would keep a copy


def plain_reply(event: Json) -> Reply | None:
    try:
        id, model, (choice,), usage = event["id"], event["model"], event["choices"], event["usage"]
        message, input, output = choice["message"], usage["prompt_tokens"], usage["completion_tokens"]
        text, tier, reason = message["content"], event.get("service_tier", ""), choice["finish_reason"]
        calls: tuple[ToolCall, ...] = ()
        if reason == "tool_calls" and text is None and not message.get("refusal"):
            text, calls = "", tuple(map(_plain_call, message["tool_calls"]))
        is_plain = (
            _REPLY.issuperset(event)
            and _CHOICE.issuperset(choice)
            and (_MESSAGE_WITH_CALLS if calls else _MESSAGE).issuperset(message)
            and _USAGE.issuperset(usage)
            and type(id) is type(model) is type(text) is type(tier) is str
            and type(input) is type(output) is int
            and 0 < input < input + output == usage["total_tokens"] <= LARGEST_COUNT
            and choice["index"] == 0
            and (calls or (reason == "stop" and text.encode()))  # which raises on half an emoji
            and not any(usage.get("prompt_tokens_details", {}).values())
            and not any(usage.get("completion_tokens_details", {}).values())
        )
    except _ODD_SHAPE:
        return None
    if not is_plain:
        return None
    model, reason, tokens = intern(model), intern(reason), Tokens(input, output)
    return Reply(id, model, text, calls, reason, False, False, tokens, True, True, None, tier or None, (), event)


def _plain_call(call: Json) -> ToolCall:
    id, name, arguments = call["id"], call["function"]["name"], call["function"]["arguments"]
    if not type(id) is type(name) is type(arguments) is str:
        raise TypeError
    return ToolCall(id, name, arguments)
