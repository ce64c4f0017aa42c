"""One request of the user's, from being seen to being answered: replayed, or admitted, sent and settled."""

from collections.abc import Awaitable, Coroutine
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from ipybudget.core import ledger
from ipybudget.core.decision import seconds_left
from ipybudget.core.records import Recording, RequestRecord
from ipybudget.journal.departures import settings_of
from ipybudget.journal.replay import Replay, body_of
from ipybudget.journal.request_key import key_of
from ipybudget.metering import asked_calls, gateway_limits
from ipybudget.metering.admission import admit
from ipybudget.metering.attempt import Attempt
from ipybudget.metering.call import ModelCall
from ipybudget.metering.estimate import estimate_input
from ipybudget.metering.line import Delivery, IncomingT, Line, Target
from ipybudget.metering.pace import Pace
from ipybudget.metering.place import Place
from ipybudget.metering.stopping import enforce, halt, wait_in_time
from ipybudget.metering.tap import Tap
from ipybudget.metering.unmetered import UnmeteredFormat
from ipybudget.wire import Format, Json, Unmetered, parse_body
from ipybudget.wire.values import encode_body

T = TypeVar("T")

# Set while a request is being sent, so that a second HTTP stack beneath the first does not count it again.
SENDING: ContextVar[bool] = ContextVar("ipybudget.sending", default=False)

_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")  # gzip and zstd
_WIDE_TEXT = (b"\xff\xfe", b"\xfe\xff", b"{\0", b"\0{")  # UTF-16, which some servers take


class _OutOfTime(Exception):
    pass


async def carry(
    place: Place, target: Target, kind: Format | Unmetered, line: Line[IncomingT], pace: Pace
) -> Delivery[IncomingT] | None:
    """Take a request through the budget. None means that it is no model call after all, and is yet to be sent."""
    if isinstance(kind, Unmetered):
        return await _Exchange(place, target, UnmeteredFormat(kind.what), b"", {}, line, pace).run()
    raw = await line.body()
    body = parse_body(raw)
    if body is None:
        if raw.startswith(_COMPRESSED):
            kind, body = UnmeteredFormat("a compressed request"), {}
        elif raw.startswith(_WIDE_TEXT):
            kind, body = UnmeteredFormat("a request that is not in UTF-8"), {}
        else:
            return None
    elif not kind.is_model_call(body):
        return None
    return await _Exchange(place, target, kind, raw, body, line, pace).run()


class _Exchange(Generic[IncomingT]):
    def __init__(
        self, place: Place, target: Target, format: Format, raw: bytes, body: Json, line: Line[IncomingT], pace: Pace
    ) -> None:
        self.place, self.raw, self.line, self.pace = place, raw, line, pace
        self.call = call = ModelCall(target, format, body, place.setup.prices, line.sealed, place.setup.quirks)
        self.key = key_of(target.path, raw, body, call.prompt)
        self.settings = settings_of(call.prompt, body)
        with ledger.LOCK:
            self.turn = place.scope.conversations.locate(call.prompt.messages, call.prompt.continues)

    async def run(self) -> Delivery[IncomingT]:
        place, call = self.place, self.call
        scope, setup = place.scope, place.setup
        if setup.team.asked:
            asked_calls.read_results(place, self.turn)
        if setup.replay is not None and scope.ended_by() is None and (replayed := await self._replay(setup.replay)):
            return replayed
        estimate = await self._count() if setup.token_counter else None
        if estimate is None:
            estimate = estimate_input(call.prompt, call.body_estimate, self.turn, setup.team)
        while True:
            record = RequestRecord(scope, call.prompt.model, estimate, self.key, self.settings)
            if place.tool is not None:
                record.inside = place.inside
            attempt = Attempt(place, call, self.turn, record, self.pace)
            try:
                await admit(attempt)
            except BaseException:
                if ledger.holds(record):
                    ledger.release(record)
                raise
            try:
                self._begin(record)
                delivery = await self._send(attempt)
            except BaseException as error:
                if self.line.never_left(error):
                    attempt.fail()
                attempt.give_up()
                if isinstance(error, _OutOfTime):
                    break
                raise
            if delivery is not None:
                return delivery
            if not attempt.worth_asking_again:
                break
        await halt(scope, self.pace)

    def _begin(self, record: RequestRecord) -> None:
        self.place.scope.conversations.begin_turn(self.turn)
        record.conversation = conversation = self.turn.conversation
        record.prompt_length = len(conversation.messages)

    async def _replay(self, replay: Replay) -> Delivery[IncomingT] | None:
        for record in replay.attempts(self.key, self.turn, self.settings, self.place.scope, self.place.inside):
            attempt = Attempt(self.place, self.call, self.turn, record, self.pace)
            self._begin(record)
            if record.status == "cut":
                self.call.cap_floor = (record.cap or 0) + 1
            if record.recording is not None:
                content_type, body = record.recording.content_type, body_of(record.recording)
                if not attempt.conclude_replay(self.call.format.read_reply(self.call.prompt, content_type, body)):
                    await halt(self.place.scope, self.pace)
                return Delivery(None, content_type, body)
        return None

    async def _count(self) -> int | None:
        call, counter = self.call, self.place.setup.token_counter
        if call.prompt.unmetered or self.place.scope.ended_by() is not None:
            return None
        count = _checked(counter(call.body)) if callable(counter) else await self._count_at_provider()
        if count is None:
            self.place.scope.tell(f"{call.target.host} did not count the prompt for us, so it was estimated.")
        return count

    async def _count_at_provider(self) -> int | None:
        request = self.call.format.counting_request(self.call.target.path, self.call.body)
        if request is None or self.line.sealed:
            return None
        try:
            incoming, body = await self._fetch(encode_body(request[1]), request[0], read=True)
        except Exception:
            return None
        return self.call.format.read_count(body or b"") if incoming.status == 200 else None

    async def _send(self, attempt: Attempt) -> Delivery[IncomingT] | None:
        """None if there is nothing that the user's code may have."""
        call, record, prompt = self.call, attempt.record, self.call.prompt
        while True:
            incoming, body = await self._fetch(call.outgoing(self.raw), None, not prompt.stream)
            succeeded = incoming.status < 300
            if succeeded or not call.mend(incoming.status, body or b""):
                break
            record.cap = call.cap
            if not call.cap_is_sendable:
                ledger.release(record)
                attempt.worth_asking_again = True
                return None
        record.http_status, content_type = incoming.status, incoming.content_type
        if incoming.headers:
            gateway_limits.read_standing(self.place.scope, incoming.headers)
        if incoming.status == 402 and (refused := gateway_limits.read_breach(self.place.scope, body or b"")):
            if not refused.sent:
                ledger.release(record)
            attempt.fail()
            enforce(self.place.scope, [refused.hit])
            return None
        if not succeeded:
            attempt.fail()
            if attempt.wraps_up and (owner := self.place.scope.ended_by()):
                owner.wrap_up_owed = True  # for the SDK's retry
            return Delivery(incoming, content_type, body)
        call.was_accepted()
        if prompt.unmetered:
            attempt.leave_unmetered()
            return Delivery(incoming, content_type)
        if body is None:
            record.progress = reader = call.format.stream_reader(prompt, content_type, call.asks_for_usage)
            attempt.tap = Tap(attempt, incoming, reader)
            return Delivery(incoming, content_type, tap=attempt.tap)
        reply = call.format.read_reply(prompt, content_type, body)
        whole = reply, Recording(content_type, body), True
        if await self.pace.step(attempt.conclude, *whole) if record.scope.keepers else attempt.conclude(*whole):
            return Delivery(incoming, content_type, body, reply.parsed)
        call.cap_floor = (call.cap or 0) + 1 if record.status == "cut" else 0
        return None

    def _fetch(self, body: bytes | None, path: str | None, read: bool) -> Awaitable[tuple[IncomingT, bytes | None]]:
        """The response, with its body unless that is for the user's code to read."""
        pots = self.place.scope.pots
        if not self.place.scope.is_timed or (seconds := seconds_left(pots)) is None:
            return self._receive(body, path, read, None)
        # Late enough that the limit ends the run, not a timeout; and never, if the limit may yet be raised.
        may_be_raised = any(pot.limits.on_exceed == "ask" for pot in pots)
        return self._in_time(self._receive(body, path, read, None if may_be_raised else seconds + 0.5))

    async def _receive(
        self, body: bytes | None, path: str | None, read: bool, seconds: float | None
    ) -> tuple[IncomingT, bytes | None]:
        scope, sending = self.place.scope, SENDING.set(True)
        try:
            incoming = await self.line.send(body, path, seconds)
        finally:
            SENDING.reset(sending)
        try:
            if seconds is not None and scope.ended_by() is not None and seconds_left(scope.pots) == 0:
                raise _OutOfTime  # no one waits for this response any more, so hang up
            if incoming.status < 300 and (not read or self.call.prompt.unmetered):
                return incoming, None
            return incoming, await incoming.read()
        except BaseException:
            await incoming.close()
            raise

    async def _in_time(self, work: Coroutine[Any, Any, T]) -> T:
        """Do `work`, but stop waiting for it when the run's time is up."""
        job, bell = self.pace.spawn(work), self.pace.bell()
        job.add_done_callback(lambda _: bell.ring())
        try:
            while not job.done():
                if not await wait_in_time(self.place.scope, bell) and not job.done():
                    raise _OutOfTime
        finally:
            job.cancel()
        return job.result()


def _checked(count: Any) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or count < 0:
        raise TypeError(f"token_counter must return the prompt's tokens as a whole number, not {count!r}")
    return int(count)
