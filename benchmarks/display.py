"""What the display costs, as ratios from one run. It needs the `test` extra and some minutes.

python -m benchmarks.display [ROUNDS]
"""

import json
import re
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import median, quantiles

from ipybudget.report import chart, frames
from tests.report.runs import ask, call_tool, ended, open_scope
from tests.support.kernel import Kernel

SETUP = """
import time
from ipybudget import budget
from tests.report.runs import ask

def compute(run, pieces=50):
    "Pure Python, with a request now and then so that gauges and chart always have news."
    began, own, sent = time.perf_counter(), time.thread_time(), []
    all_threads = time.process_time()
    for _ in range(pieces):
        sum(n * n for n in range(1_500_000))
        ask(run._scope)
        sent.append(time.time())
    cpu = (time.process_time() - all_threads) / (time.thread_time() - own)
    return time.perf_counter() - began, cpu, sent
"""


def compute(kernel, show):
    """Seconds for the work, the CPU time of all threads over its own, and how late the gauge showed each request."""
    updates = []

    def note(message):
        value = message["content"].get("data", {}).get("state", {}).get("value", "")
        if shown := re.search(r'data-name="requests".*?<b>(\d+)', value):
            updates.append((int(shown[1]), time.time()))

    cell = f"with budget(cost=0.02, requests=100, show={show!r}) as run:\n    measured = compute(run)"
    outcome = kernel.run(cell, answers=[], on_message=note)
    assert outcome.ok, outcome.traceback
    seconds, cpu, sent = kernel.value("measured")
    seen = (next((at for count, at in updates if count > n), None) for n in range(len(sent)))
    return seconds, cpu, [at - moment for at, moment in zip(seen, sent, strict=True) if at]


def live_panel(kernel, rounds):
    """On a shared machine the same work varies by more than the panel costs, so a control shows by how much."""
    compute(kernel, "live")
    shows = {"off": "none", "on": "live", "control": "none"}
    runs, order = {arm: [] for arm in shows}, deque(shows)
    for _ in range(rounds):
        for arm in order:
            runs[arm].append(compute(kernel, shows[arm]))
        order.rotate()
    for arm, label in (
        ("on", "CPU-bound work, panel on over off: "),
        ("control", "  the control, off over off:       "),
    ):
        ratios = [run[0] / off[0] for run, off in zip(runs[arm], runs["off"], strict=True)]
        low, middle, high = quantiles(ratios)
        print(f"{label} {middle:.2f} (quartiles {low:.2f} and {high:.2f})")
    delays = [1000 * delay for run in runs["on"] for delay in run[2]]
    print(f"  CPU time, all threads over its own: {median(run[1] for run in runs['on']):.2f}")
    print(f"Gauges trail a request by:          {median(delays):.0f} ms (at most {max(delays):.0f} ms)")


def saved_size(kernel, requests):
    cell = f"""with budget(cost=100, requests={requests}, show="static") as run:
    while ask(run._scope, "A question. " * 50, "An answer. " * 500): pass"""
    outputs = kernel.check(cell).of_type("display_data")
    print(f"Saved outputs, {requests:>7,} requests:    {len(json.dumps(outputs)) / 1000:.0f} kB")


def finished_run(requests):
    scope = open_scope(cost=100)
    for n in range(requests):
        ask(scope, f"row {n}", at=n, seconds=0.5)
        call_tool(scope, at=n)
    return ended(scope)


def report_seconds(scope):
    began = time.process_time()
    for frame in (frames.summary, frames.results, frames.requests, frames.tool_calls, frames.messages):
        frame(scope)
    chart.png(chart.figure(scope))
    return time.process_time() - began


def long_against_short():
    """In pairs, so that the machine's drift cancels."""
    short, long = finished_run(10_000), finished_run(100_000)
    pairs = [(report_seconds(long), report_seconds(short)) for _ in range(11)]
    ratio, seconds = median(slow / quick for slow, quick in pairs), median(slow for slow, _ in pairs)
    print(f"Tables and chart, 100,000 over 10,000 requests: {ratio:.1f} ({seconds:.2f} s for 100,000)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Kernel(Path(folder)) as kernel:
        kernel.check(f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n{SETUP}")
        live_panel(kernel, rounds=int(sys.argv[1]) if sys.argv[1:] else 30)
        saved_size(kernel, 10)
        saved_size(kernel, 100_000)
    long_against_short()
