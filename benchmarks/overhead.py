"""The CPU time that a budget adds to the openai SDK, over an instant in-process transport.

    pip install ".[test]" cendor-tokenguard && python -m benchmarks.overhead

Each figure is a ratio within this run. The contenders take each round in a shuffled order, and the median is used.
To time tokenguard with its tokenizer too, set TIKTOKEN_CACHE_DIR to a folder where tiktoken has cached o200k_base.
"""

import compileall
import contextlib
import gc
import json
import random
import statistics
import subprocess
import sys
import tracemalloc

import httpx2

import ipybudget
from benchmarks import peers
from benchmarks.workloads import AGENT, ANSWER, MODEL, QUESTION, ROWS, STREAM


@contextlib.contextmanager
def unpatched():
    patched = httpx2.Client._send_single_request
    httpx2.Client._send_single_request = patched.__wrapped__
    yield
    httpx2.Client._send_single_request = patched


@contextlib.contextmanager
def guarded(tokenizer=contextlib.nullcontext):
    with unpatched(), tokenizer(), peers.tokenguard.budget(usd=1_000, on_exceed="block"):
        yield


OURS = {
    "outside a budget": contextlib.nullcontext,
    "a roomy cost limit": lambda: ipybudget.budget(cost=1_000),
    "a cost limit that adds a cap": lambda: ipybudget.budget(cost=0.10),
}
THEIRS = {"cendor-tokenguard, without its tokenizer": guarded}
if peers.TIKTOKEN:
    THEIRS["cendor-tokenguard, as it installs"] = lambda: guarded(peers.tokenizer)


def against_the_bare_sdk(workload, contenders, requests, rounds):
    contenders = {"bare": unpatched, **contenders}
    clients = {
        name: peers.instrument(workload.client()) if name in THEIRS else workload.client() for name in contenders
    }
    seconds, chance = {name: [] for name in contenders}, random.Random(0)
    for _ in range(rounds):
        for name in chance.sample(list(contenders), len(contenders)):
            with contenders[name]():
                workload.work(clients[name], 1)
                seconds[name].append(workload.cpu_seconds(clients[name], requests))
    bare = seconds.pop("bare")
    return {
        name: statistics.median(ours / theirs for ours, theirs in zip(taken, bare, strict=True))
        for name, taken in seconds.items()
    }


def whole_requests():
    columns = [
        against_the_bare_sdk(workload, OURS | THEIRS, requests, rounds)
        for workload, requests, rounds in ((QUESTION, 30, 200), (ROWS, 30, 200), (AGENT, 10, 100))
    ]
    print("| CPU time over the bare SDK's | Question | Rows | Agent |\n|---|---:|---:|---:|")
    for name in OURS | THEIRS:
        report(name, *(column[name] for column in columns))


def streams():
    contender = {"a 300-chunk stream under a cost limit": OURS["a roomy cost limit"]}
    report(*against_the_bare_sdk(STREAM, contender, requests=2, rounds=150).popitem())


def late_against_early():
    """Each against the same requests outside the budget, so that the machine's drift cancels."""
    client = QUESTION.client()

    def relative():
        ratios = []
        for _ in range(20):
            with unpatched():
                bare = QUESTION.cpu_seconds(client, 25)
            ratios.append(QUESTION.cpu_seconds(client, 25) / bare)
        return statistics.median(ratios)

    with ipybudget.budget(cost=1_000):
        QUESTION.work(client, 750)
        early = relative()
        QUESTION.work(client, 8_500)
        report("request 10,000 of a run, against request 1,000", relative() / early)


def memory_of_a_conversation():
    http = QUESTION.client()._client
    messages = []
    gc.collect()
    tracemalloc.start()
    with ipybudget.budget(cost=1_000):
        for turn in range(300):
            messages.append({"role": "user", "content": f"Turn {turn}. " + "Tell me more about that river. " * 30})
            http.post("http://127.0.0.1/v1/chat/completions", json={"model": MODEL, "messages": messages})
            messages.append(ANSWER)
        size = len(json.dumps(messages))
        del messages
    gc.collect()
    report("memory kept for a 300-turn conversation, against its size", tracemalloc.get_traced_memory()[0] / size)
    tracemalloc.stop()


def import_seconds(before, timed):
    program = f"import time\n{before}\nstart = time.process_time()\n{timed}\nprint(time.process_time() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5))


def loading():
    compileall.compile_dir(ipybudget.__path__[0], quiet=1)  # as pip does, and has done for the others
    heavy = "import ipywidgets, pandas"
    shell = "from IPython import InteractiveShell\nshell = InteractiveShell.instance()"
    report("import, against ipywidgets and pandas", import_seconds("", "import ipybudget") / import_seconds("", heavy))
    load = import_seconds(shell, "shell.run_line_magic('load_ext', 'ipybudget')")
    report("%load_ext, against importing them in a shell", load / import_seconds(shell, heavy))


def report(what, *ratios):
    print(f"| {what} |", *(f"{ratio:.2f} |" for ratio in ratios), flush=True)


def main():
    with ipybudget.budget():
        QUESTION.work(QUESTION.client(), 1)
    whole_requests()
    print("\n| Work | Ratio |\n|---|---:|")
    streams()
    late_against_early()
    memory_of_a_conversation()
    loading()


if __name__ == "__main__":
    main()
