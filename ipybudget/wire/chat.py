"""OpenAI Chat Completions, and the many servers that speak it."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from ipybudget.core.messages import Message, ToolCall
from ipybudget.wire.base import BaseFormat
from ipybudget.wire.draft import TEXT, Draft
from ipybudget.wire.format import Json, Prompt
from ipybudget.wire.openai_common import content_text, read_usage
from ipybudget.wire.plain_chat import ROLES, plain_prompt, plain_reply
from ipybudget.wire.transcript import Transcript
from ipybudget.wire.values import as_json, mapping, objects, part, sequence, string, without

_OPENAI_HOSTS = ("api.openai.com", ".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_REASONING_MODEL = re.compile(r"(?:^|[/:.])(?:o\d|gpt-[5-9]|codex)")
_MISTRAL_MODEL = re.compile(r"(?:mis|mix|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
_DEPLOYMENT = re.compile(r"/(?:deployments|engines)/([^/?]+)")
_CORE_FIELDS = frozenset(("role", "content", "tool_calls", "tool_call_id"))
_UNFINISHED = rb'"(?:index": ?0|\w++": ?null)'


def model_of(path: str, body: Json) -> str:
    """Azure may name the deployment in the path alone."""
    return string(body.get("model")) or (found[1] if (found := _DEPLOYMENT.search(path)) else "")


@lru_cache(maxsize=256)
def _wants_newer_cap_field(host: str, model: str) -> bool:
    return host.endswith(_OPENAI_HOSTS) or _REASONING_MODEL.search(model) is not None


def function_of(item: object) -> Json:
    """The part with the name, of a tool, a call or a tool choice."""
    outer = mapping(item)
    return mapping(outer.get("function") or outer.get("custom")) or outer


def tool_name(item: object) -> str:
    return string(function_of(item).get("name"))


def read_messages(messages: object, transcript: Transcript) -> None:
    for message in objects(messages):
        role, content = message.get("role"), message.get("content")
        if len(message) == 2 and role in ROLES and isinstance(content, str):
            transcript.messages.append(Message(role, content))
        else:
            _read_message(message, transcript)


def _read_message(message: Json, transcript: Transcript) -> None:
    text, calls = content_text(message.get("content"), transcript), []
    for call in objects(message.get("tool_calls") or message.get("function_call")):
        function = function_of(call)
        arguments = as_json(function.get("arguments", function.get("input")))
        calls.append(ToolCall(string(call.get("id")), string(function.get("name")), arguments))
    if not _CORE_FIELDS.issuperset(message):
        for key in ("name", "reasoning_content", "reasoning", "thinking", "refusal"):
            transcript.aside(message.get(key))
        for detail in objects(message.get("reasoning_details")):
            transcript.aside(detail.get("text"))
            transcript.opaque(detail.get("data"))
        for _ in sequence(message.get("images")):
            text += "\n" + transcript.media("image")
    transcript.say(message.get("role"), text, calls, message.get("tool_call_id"))


class ChatDraft(Draft):
    text_event = re.compile(
        rb'data: ?\{[^{]*+(?:(?<="choices":\[)|(?<="choices": \[))\{(?:%s, ?)*+' % _UNFINISHED
        + rb'"delta": ?\{(?:"role": ?"assistant", ?)?"content": ?%s\}(?:, ?%s)*+\}\][^{\n]*+\n\n' % (TEXT, _UNFINISHED)
    )
    _finished_choices = 0

    def __init__(self, prompt: Prompt) -> None:
        super().__init__(prompt)
        self._call_at: dict[int, int] = {}

    def take(self, event: Json) -> None:
        if not self.model:
            self.id, self.model = string(event.get("id")), string(event.get("model"))
        if "service_tier" in event:
            self.service_tier = string(event["service_tier"]) or self.service_tier
        choices = objects(event.get("choices"))
        for position, choice in enumerate(choices):
            self._take_choice(choice, first=not choice.get("index", position))
        if usage := mapping(event.get("usage") or mapping(event.get("x_groq")).get("usage")):
            read_usage(self, usage)
            self.usage_only = not choices and "error" not in event
        if event.get("error"):
            self.fail()

    def _take_choice(self, choice: Json, first: bool) -> None:
        message = mapping(choice.get("delta") or choice.get("message"))
        content = message.get("content") or message.get("refusal") or choice.get("text")
        if isinstance(content, list):
            for piece in objects(content):
                self.write(piece.get("text"), first)
                for thought in objects(piece.get("thinking")):
                    self.write(thought.get("text"), shown=False)
        else:
            self.write(content, first)
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            self.write(reasoning, shown=False)
        if calls := message.get("tool_calls") or message.get("function_call"):
            for call in objects(calls):
                self._take_call(call, first, whole="delta" not in choice)
        if reason := choice.get("finish_reason"):
            self.finish(reason)
            self._finished_choices += 1
            if reason == "error":
                self.fail()
            elif self._finished_choices >= self.prompt.choices:
                self.ending = True
        if "message" in choice and "delta" not in choice:
            self.ending = True

    def _take_call(self, call: Json, first: bool, whole: bool) -> None:
        function = function_of(call)
        id, name, arguments = call.get("id"), function.get("name"), function.get("arguments", function.get("input"))
        if not first:
            self.write(as_json(arguments), shown=False)
            return
        index = part(call.get("index"))
        known = self.calls.get(self._call_at.get(index))
        # Some servers give every call the same index, or none: there a name with another id starts a new call.
        if not known or whole or (name and known.name and (id != known.id if id else "index" not in call)):
            self._call_at[index] = len(self.calls)
        self.call(self._call_at[index], id, name, arguments)


class Chat(BaseFormat):
    name = "openai-chat"
    draft = ChatDraft
    shortcut = staticmethod(plain_reply)
    caps: tuple[str, ...] = ("max_tokens", "max_completion_tokens")
    other_caps = ("n_predict", "max_new_tokens")

    def is_model_call(self, body: Json) -> bool:
        return "messages" in body or "model" in body

    def read_request(self, path: str, body: Json) -> Prompt:
        if prompt := plain_prompt(body):
            return prompt
        transcript = Transcript()
        self.read_input(body, transcript)
        prompt = transcript.prompt(model_of(path, body))
        self.read_cap(prompt, body)
        if "n" in body:
            prompt.choices = part(body["n"]) or 1
        if "service_tier" in body:
            prompt.service_tier = string(body["service_tier"]) or None
        if body.get("stream"):
            prompt.stream = True
            prompt.lacks_usage = not mapping(body.get("stream_options")).get("include_usage")
        if tools := body.get("tools") or body.get("functions"):
            prompt.tools = [name for tool in objects(tools) if (name := tool_name(tool))]
            prompt.forced_tool = tool_name(body.get("tool_choice") or body.get("function_call")) or None
        return prompt

    def read_input(self, body: Json, transcript: Transcript) -> None:
        read_messages(body.get("messages"), transcript)
        if control := body.get("cache_control") or body.get("prompt_cache_options"):
            transcript.cache(control)
        if "documents" in body:
            transcript.aside(body["documents"])
        for tool in objects(body["tools"]) if "tools" in body else ():
            transcript.cache(tool.get("cache_control"))

    def definitions(self, body: Json) -> tuple[object, object]:
        return body.get("tools") or body.get("functions"), body.get("response_format")

    def cap_fields(self, host: str, model: str) -> Sequence[str]:
        return self.caps[::-1] if _wants_newer_cap_field(host, model[:200]) else self.caps

    def with_usage(self, body: Json) -> Json:
        return {**body, "stream_options": {**mapping(body.get("stream_options")), "include_usage": True}}

    def wrapped_up(self, body: Json, instruction: str, answer_tools: Collection[str]) -> Json:
        messages = list(sequence(body.get("messages")))
        after_tool = messages and mapping(messages[-1]).get("role") == "tool"
        if after_tool and _MISTRAL_MODEL.search(string(body.get("model"))):  # it rejects a user's turn there
            messages.append({"role": "assistant", "content": "OK."})
        wrapped = without(body, "web_search_options")
        wrapped["messages"] = [*messages, {"role": "user", "content": instruction}]
        if kept := [tool for tool in objects(body.get("tools")) if tool_name(tool) in answer_tools]:
            wrapped["tools"] = kept
            if isinstance(body.get("tool_choice"), dict):
                wrapped["tool_choice"] = "required"
        elif body.get("tools"):
            wrapped["tool_choice"] = "none"
        elif body.get("functions"):
            wrapped["function_call"] = "none"
        return wrapped


CHAT = Chat()
