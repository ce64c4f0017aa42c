"""Work for the openai SDK, answered at once by an in-process transport."""

import itertools
import json
import time
from collections.abc import Callable
from typing import NamedTuple

import httpx2
import openai

MODEL = "gpt-4o"
HEAD = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
USAGE = {"prompt_tokens": 12, "completion_tokens": 3, "total_tokens": 15}
DETAILS = {
    "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0, "accepted_prediction_tokens": 0},
}
ANSWER = {"role": "assistant", "content": "The Nile."}
PARAMETERS = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Looks it up by name.", "parameters": PARAMETERS}}
    for name in ("river", "lake", "peak", "town", "country")
]
# So that no text comes twice, and nothing is gained by remembering an earlier round.
SERIAL = itertools.count()


class Workload(NamedTuple):
    work: Callable[[openai.OpenAI, int], None]
    replies: list[list[bytes]]  # each in its chunks
    content_type: str = "application/json"

    def client(self):
        replies, headers = itertools.cycle(self.replies), {"content-type": self.content_type}
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=iter(next(replies))))
        http = httpx2.Client(transport=transport)
        return openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="dummy", http_client=http)

    def cpu_seconds(self, client, requests):
        start = time.thread_time()
        self.work(client, requests)
        return time.thread_time() - start


def whole(message, finish_reason="stop", **details):
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return [json.dumps({**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE | details}).encode()]


def event(delta, finish_reason=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    chunk = {**HEAD, "object": "chat.completion.chunk", "choices": choices, **more}
    return f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n".encode()


def tool_call(n):
    call = {"id": f"call_{n}", "type": "function", "function": {"name": "river", "arguments": f'{{"name":"No. {n}"}}'}}
    return whole({"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls", **DETAILS)


def ask(client, requests, **options):
    question = [{"role": "user", "content": "Which river is longest?"}]
    for _ in range(requests):
        reply = client.chat.completions.create(model=MODEL, messages=question, **options)
        if options:
            list(reply)


def label_rows(client, requests):
    system = {"role": "system", "content": "Label the ticket as bug, billing or other."}
    for _ in range(requests):
        ticket = f"Ticket {next(SERIAL)}: " + "my parcel has not come and I want my money. " * 6
        messages = [system, {"role": "user", "content": ticket}]
        client.chat.completions.create(model=MODEL, messages=messages, temperature=0)


def run_agent(client, requests):
    messages = [{"role": "user", "content": f"Task {next(SERIAL)}: find the longest river."}]
    for _ in range(requests):
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS).choices[0].message
        found = f"Entry {next(SERIAL)}. " + "The river is long and wide. " * 15
        messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": found}]


QUESTION = Workload(ask, [whole(ANSWER)])
ROWS = Workload(label_rows, [whole(ANSWER, **DETAILS)])
AGENT = Workload(run_agent, [tool_call(n) for n in range(1_000)])
STREAM = Workload(
    lambda client, requests: ask(client, requests, stream=True),
    [[*(event({"content": f" word{n}"}) for n in range(300)), event({}, "stop", usage=USAGE), b"data: [DONE]\n\n"]],
    "text/event-stream",
)
