"""Whether a request or a tool call fits. Pure: it reads pots and changes nothing.

Under hard limits, `decide` keeps this true of every pot, for tokens and for dollars:

    counted + reserved + the admitted request's worst case <= limit
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from ipybudget.core import breaches
from ipybudget.core.breaches import Hit
from ipybudget.core.records import Claim
from ipybudget.core.tally import Pot, Tally
from ipybudget.core.usage import ZERO

_ENDLESS = 10**18


@dataclass(slots=True)
class Demand:
    """A request's worst case. Output is counted for each choice."""

    model: str
    input_tokens: int
    most_output: int  # its own cap, or else the most that the model can write
    least_output: int = 1  # the lowest cap that it can be sent with
    choices: int = 1
    input_cost: Decimal | None = None  # None where there is no price
    output_price: Decimal = ZERO  # of one token
    unmetered: str | None = None
    takes_cap: bool = True


@dataclass(slots=True)
class Admit:
    reservation: Claim
    cap: int | None = None  # to be sent in place of the request's own
    lowered_by: tuple[Pot, str] | None = None  # the limit that a reply cut by this cap has reached


class Wait(NamedTuple):
    """It may fit once this pot's requests in flight have settled."""

    pot: Pot
    limit_name: str


class Refuse(NamedTuple):
    hits: list[Hit]


# The parts of limits that a request must leave for a later one, by pot and name.
KeptBack = Mapping[tuple[Pot, str], Any]


def decide(
    pots: Sequence[Pot], demand: Demand, cannot_wait_for: Collection[Tally] = (), kept_back: KeptBack | None = None
) -> Admit | Wait | Refuse:
    """Judge a request against pots given outermost first."""
    hits: list[Hit] = []
    cap = demand.most_output
    least = demand.least_output if demand.takes_cap and demand.least_output < cap else cap
    for pot in pots:
        _check_outright(pot, demand, least, hits)
        if kept_back and pot.tally.requests + kept_back.get((pot, "requests"), 0) == pot.limits.requests:
            hits.append(breaches.running_out(pot, "requests"))
        if (reply_limit := pot.limits.request_output_tokens) is not None and reply_limit < cap:
            cap = reply_limit

    lowered_by, worst_cost = None, need(demand, "cost", cap)
    contested: list[tuple[int, Pot, str]] = []
    for pot in pots:
        tally = pot.tally
        for name, limit in pot.spending_limits:
            left = limit - tally.counted(name)
            if kept_back:
                left -= kept_back.get((pot, name), 0)
            if pot.limits.soft or demand.unmetered or (name == "cost" and demand.input_cost is None):
                if left <= 0:
                    hits.append(breaches.reached(pot, name))
                continue
            reserved = tally.reserved(name) if tally.in_flight else 0
            free = left - reserved if reserved else left
            if (name == "cost" and worst_cost <= free) or (room := _room(demand, name, free)) >= cap:
                continue
            if reserved and _room(demand, name, left) < least:
                reserved = 0  # no wait could help
            elif reserved and tally not in cannot_wait_for:
                contested.append((room, pot, name))
                continue
            if room < least:
                hits.append(breaches.no_room(pot, name, need(demand, name, least), reserved, demand.takes_cap))
            else:
                cap, lowered_by = room, (pot, name)
    if hits:
        return Refuse(hits)
    # Judged last, since a sub-agent's own limit may have lowered the cap enough to fit beside its siblings.
    for room, pot, name in contested:
        if room < cap:
            return Wait(pot, name)
    cost = ZERO if demand.input_cost is None else need(demand, "cost", cap) if lowered_by else worst_cost
    claim = Claim(demand.input_tokens, cap * demand.choices, cost)
    return Admit(claim, cap if cap < demand.most_output else None, lowered_by)


def need(demand: Demand, name: str, cap: int) -> Any:
    """How much of the limit `name` the request takes if each choice writes `cap` tokens."""
    output = cap * demand.choices
    if name == "cost":
        return (demand.input_cost or ZERO) + output * demand.output_price
    return (0 if name == "output_tokens" else demand.input_tokens) + (0 if name == "input_tokens" else output)


def crossed(pots: Sequence[Pot]) -> list[Hit]:
    """The limits that settled usage has passed: soft ones, or hard ones by the error of an estimate."""
    hits = []
    for pot in pots:
        for name, limit in pot.spending_limits:
            if pot.tally.counted(name) > limit:
                hits.append(breaches.reached(pot, name))
    return hits


def out_of_time(pots: Sequence[Pot]) -> list[Hit]:
    return [breaches.reached(pot, "seconds") for pot in pots if seconds_left([pot]) == 0]


def seconds_left(pots: Iterable[Pot]) -> float | None:
    lefts = [max(pot.limits.seconds - pot.tally.seconds, 0.0) for pot in pots if pot.limits.seconds is not None]
    return min(lefts) if lefts else None


def seats_lacking(pots: Iterable[Pot], calls: Sequence[tuple[str, str]]) -> list[Hit]:
    """The limits that keep these calls, each a tool and its arguments, from all being counted."""
    hits = []
    for pot in pots:
        limits, tally = pot.limits, pot.tally
        if calls and limits.tool_calls is not None and tally.tool_calls + len(calls) > limits.tool_calls:
            first_without = calls[max(limits.tool_calls - tally.tool_calls, 0)]
            hits.append(breaches.no_seat(pot, "tool_calls", *first_without))
        if calls and limits.concurrency == 0:
            hits.append(breaches.no_seat(pot, "concurrency", *calls[0]))
        for tool, limit in (limits.calls_per_tool or {}).items():
            wanted = [call for call in calls if call[0] == tool]
            if wanted and tally.calls_by_tool[tool] + len(wanted) > limit:
                hits.append(breaches.no_seat(pot, "calls_per_tool", *wanted[-1]))
    return hits


def _check_outright(pot: Pot, demand: Demand, least: int, hits: list[Hit]) -> None:
    """The limits that neither a wait nor a lower cap can help with."""
    limits = pot.limits
    if limits.requests is not None and pot.tally.requests >= limits.requests:
        hits.append(breaches.reached(pot, "requests"))
    if limits.seconds is not None:
        hits.extend(out_of_time([pot]))
    if limits.request_input_tokens is not None and demand.input_tokens > limits.request_input_tokens:
        hits.append(breaches.prompt_too_large(pot, demand.input_tokens))
    if limits.request_output_tokens is not None and limits.request_output_tokens < least:
        hits.append(breaches.cap_not_taken(pot, least))
    if demand.input_cost is None and limits.cost is not None and limits.on_unknown_cost == "stop":
        hits.append(breaches.cost_unavailable(pot, demand.model, demand.unmetered))


def _room(demand: Demand, name: str, left: Any) -> int:
    """The highest cap that keeps the request within `left`; negative if its input alone does not fit."""
    each: Decimal | int
    if name == "cost":
        spare, each = left - demand.input_cost, demand.output_price
    else:
        spare = left if name == "output_tokens" else left - demand.input_tokens
        each = 0 if name == "input_tokens" else 1
    if spare < ZERO:
        return -1
    return int(spare // each) // demand.choices if each else _ENDLESS
