"""Shortcuts for the call that runs make by the thousand: Chat Completions with plain text in and out.

Each lists the fields that it understands, and leaves anything else to `chat`, which would read the same.
"""

from sys import intern

from ipybudget.core.messages import Message
from ipybudget.core.usage import Tokens
from ipybudget.wire.format import Json, Prompt, Reply
from ipybudget.wire.values import LARGEST_COUNT

ROLES = ("user", "assistant", "system")
_REQUEST = {"model", "messages", "stream", "temperature", "top_p", "seed", "stop", "response_format"}
_REPLY = {"id", "object", "created", "model", "choices", "usage", "service_tier", "system_fingerprint"}
_CHOICE = {"index", "message", "finish_reason", "logprobs"}
_MESSAGE = {"role", "content", "refusal", "annotations"}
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
        text, tier = message["content"], event.get("service_tier", "")
        is_plain = (
            _REPLY.issuperset(event)
            and _CHOICE.issuperset(choice)
            and _MESSAGE.issuperset(message)
            and _USAGE.issuperset(usage)
            and type(id) is type(model) is type(text) is type(tier) is str
            and type(input) is type(output) is int
            and 0 < input < input + output == usage["total_tokens"] <= LARGEST_COUNT
            and (choice["index"], choice["finish_reason"]) == (0, "stop")
            and text.encode()  # which raises on half an emoji
            and not any(usage.get("prompt_tokens_details", {}).values())
            and not any(usage.get("completion_tokens_details", {}).values())
        )
    except _ODD_SHAPE:
        return None
    if not is_plain:
        return None
    tokens = Tokens(input, output)
    return Reply(id, intern(model), text, (), "stop", False, False, tokens, True, True, None, tier or None, (), event)
