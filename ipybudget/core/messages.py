"""Messages in one shape, whatever the provider. They are tuples, so equal ones can be kept once."""

import contextlib
import hashlib
import json
from typing import Any, NamedTuple


class ToolCall(NamedTuple):
    id: str  # empty where the format has none
    name: str
    arguments: str  # JSON text, as the model wrote it


class Message(NamedTuple):
    role: str  # system, user, assistant or tool
    text: str  # an image or a file stands as a short mark, such as "[image]"
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""  # the call that a tool message answers


def canonical_arguments(arguments: object) -> str:
    """One spelling for a call's arguments, so that key order and white space don't hide a repeat."""
    try:
        return _encode(json.loads(arguments or "{}") if isinstance(arguments, str) else arguments)
    except (ValueError, TypeError, RecursionError):
        return " ".join(str(arguments).split())


def _spelled(value: Any) -> str:
    """The `repr` of an array or a DataFrame leaves out most of it, so it gets a digest of the whole."""
    if hasattr(type(value), "__array__"):
        with contextlib.suppress(Exception):
            if (array := value.__array__()).ndim:
                content = ascii(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
                return f"{value!r} #{hashlib.blake2b(content, digest_size=8).hexdigest()}"
    return repr(value)


_encode = json.JSONEncoder(sort_keys=True, ensure_ascii=False, default=_spelled).encode  # `dumps` builds one each time
