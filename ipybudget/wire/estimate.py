"""Estimates a request's input: its texts, the frame around each message, and what its model's family adds unseen."""

import marshal
import re
from functools import lru_cache
from typing import Any, NamedTuple

from ipybudget.core.messages import Message
from ipybudget.wire.format import Prompt
from ipybudget.wire.text_tokens import estimate_text
from ipybudget.wire.values import as_json

MEDIA_TOKENS = {"image": 3_000, "audio": 5_000, "file": 10_000, "video": 30_000}
MESSAGE_TOKENS = 8
TOOL_CALL_TOKENS = 20


class Family(NamedTuple):
    """Tokens that the provider adds to a request."""

    always: int
    with_tools: int
    with_schema: int = 20
    density: float = 1  # of its tokenizer, where that is finer than those behind `estimate_text`


# By a pattern in the model's name. The first match wins.
_FAMILIES = {
    r"claude-(?:\w+-(?:4[-.][7-9]|[5-9])(?!\d)|fable|mythos)": Family(45, 520, 200, density=1.2),
    r"claude": Family(32, 660, 140),
    r"llama-?4": Family(40, 660),
    r"nova-2": Family(50, 900),
    r"nova-": Family(5, 400),
    r"gpt-oss": Family(70, 30),
    r"deepseek": Family(85, 220),
    r"grok": Family(700, 300),
    r"embed": Family(0, 0),
    r"gpt-|^o\d|/o\d|gemini|(?:mis|minis|magis|codes|devs|pix)tral": Family(10, 70),
}
_OTHER_FAMILY = Family(40, 220)

# A conversation sends everything again with each request. By hash, so that no text is kept.
_ESTIMATES: dict[int, int] = {}
_ESTIMATES_KEPT = 16_384


@lru_cache(maxsize=256)
def _family(model: str) -> Family:
    return next((family for name, family in _FAMILIES.items() if re.search(name, model, re.I)), _OTHER_FAMILY)


def _remember(key: int, tokens: int) -> int:
    if len(_ESTIMATES) >= _ESTIMATES_KEPT:
        _ESTIMATES.clear()
    _ESTIMATES[key] = tokens
    return tokens


def _estimate_message(message: Message) -> int:
    tokens = MESSAGE_TOKENS + estimate_text(message.text)
    for call in message.tool_calls:
        tokens += TOOL_CALL_TOKENS + estimate_text(" ".join(call))
    return tokens


def _estimate_value(value: Any) -> int:
    try:
        key = hash(marshal.dumps(value, 2))  # several times as quick as its JSON
    except ValueError:  # nested too deeply
        return estimate_text(as_json(value))
    return _ESTIMATES.get(key) or _remember(key, estimate_text(as_json(value)))


def estimate_prompt(prompt: Prompt, tools: object, schema: object) -> int:
    """Input tokens of a request, given its tool definitions and its output schema.

    Each text is estimated apart, so what a conversation appends adds its own whole estimate.
    """
    family = _family(prompt.model[:200])
    tokens = _estimate_value(prompt.aside) if prompt.aside else 0
    for message in prompt.messages:
        tokens += _ESTIMATES.get(key := hash(message)) or _remember(key, _estimate_message(message))
    hidden = family.always
    if tools:
        tokens += _estimate_value(tools)
        hidden += family.with_tools
    if schema:
        tokens += _estimate_value(schema)
        hidden += family.with_schema
    return int(tokens * family.density) + hidden + prompt.allowance
