"""What all formats do alike: caps, the input estimate, and reading a reply through a `Draft`."""

from collections.abc import Callable, Collection, Sequence

from ipybudget.wire.draft import Draft
from ipybudget.wire.estimate import estimate_prompt
from ipybudget.wire.format import Format, Json, Prompt, Reply, StreamReader
from ipybudget.wire.framing import parse_event
from ipybudget.wire.stream import Reader
from ipybudget.wire.values import count, mapping, parse_body


class BaseFormat(Format):
    draft: type[Draft]
    shortcut: Callable[[Json], Reply | None] | None = None  # reads the usual whole reply with no draft
    caps: tuple[str, ...] = ()  # the fields that we may add
    other_caps: tuple[str, ...] = ()  # fields that some server obeys in their place
    count_field = "input_tokens"  # in the answer to `counting_request`

    def settings_key(self, body: Json) -> str | None:
        """The key of the object that holds the cap, where that is not the body itself."""
        return None

    def definitions(self, body: Json) -> tuple[object, object]:
        """The request's tool definitions and its output schema."""
        return None, None

    def estimate_input(self, prompt: Prompt, body: Json) -> int:
        return estimate_prompt(prompt, *self.definitions(body))

    def cap_fields(self, host: str, model: str) -> Sequence[str]:
        return self.caps

    def read_cap(self, prompt: Prompt, body: Json) -> None:
        """Note the user's own cap. Of several, a server may obey any, so the loosest counts."""
        settings = mapping(body.get(key)) if (key := self.settings_key(body)) else body
        for field in self.caps + self.other_caps:
            if field not in settings or (value := settings[field]) is None:
                continue
            if not (cap := count(value)):
                prompt.cap = prompt.cap_field = None
                return
            if cap > (prompt.cap or 0):
                prompt.cap, prompt.cap_field = cap, field if field in self.caps else self.caps[0]

    def with_cap(self, body: Json, field: str, cap: int) -> Json:
        key = self.settings_key(body)
        settings = (mapping(body.get(key)) if key else body).copy()
        for name in self.caps + self.other_caps:
            if name in settings and (name == field or settings[name] is not None):
                settings[name] = min(count(settings[name]) or cap, cap)
        settings.setdefault(field, cap)
        return {**body, key: settings} if key else settings

    def wrapped_up(self, body: Json, instruction: str, answer_tools: Collection[str]) -> Json:
        """A format without a conversation has nothing to wrap up."""
        return body

    def read_count(self, body: bytes) -> int | None:
        return count(mapping(parse_body(body)).get(self.count_field)) or None

    def read_reply(self, prompt: Prompt, content_type: str, body: bytes) -> Reply:
        events = parse_event(body)
        if events and self.shortcut and (reply := self.shortcut(events[0])):
            return reply
        draft = self.draft(prompt)
        if events:
            draft.take(events[0])
            draft.ending = True
            return draft.reply(events[0])
        reader = Reader(draft, content_type, hide_usage=False)
        reader.feed(body)
        reader.release()
        return draft.reply()

    def stream_reader(self, prompt: Prompt, content_type: str, hide_usage: bool) -> StreamReader:
        return Reader(self.draft(prompt), content_type, hide_usage)
