"""Engines in virtual time under a fixed number of users. None of it knows how a curve is planned.

Every running request gains tokens at one speed, which depends on the batch and its contexts, and
each prompt holds the others up while it is read. A short run's bias comes of itself: its users all
start at once, its contexts are still short, and its last answers end on an empty engine. The
figures are made up, to give curves of the size that published ones have.
"""

import heapq
import math
import random
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import count

from mlperf_submit.suites.endpoints.measurement import Measurement

Lengths = tuple[int, float, int]  # a median, its spread, and the most


@dataclass(frozen=True)
class Data:
    samples: int
    prompt: Lengths  # of a later turn, what it adds
    answer: Lengths
    turns: Lengths | None = None  # in a trajectory
    tool_seconds: float = 0  # between two turns, on average


@dataclass(frozen=True)
class Engine:
    """One replica's figures. Times are in seconds."""

    step: float  # to read the weights
    a_sequence: float
    a_context_token: float
    a_prompt_token: float
    seats: int
    replicas: int = 1
    cache: float = math.inf  # tokens of KV cache
    thrash: float = 0  # how much slower it becomes once that is full, and requests are evicted
    dense: float = 1  # the share of the weights that one user needs. Others wake more experts.
    roofline: bool = False  # computing hides behind reading, until it takes longer
    speculation: float = 0  # further tokens in a step, which a large batch loses
    padding: int = 1  # a batch is padded to a multiple of this

    def token_seconds(self, running: int, context: float) -> float:
        batch = math.ceil(max(1, running / self.replicas) / self.padding) * self.padding
        own = context / min(running, self.replicas)
        reading = self.step * (1 - (1 - self.dense) * math.exp(-batch / 24))
        reading += self.a_context_token * min(own, self.cache)
        computing = self.a_sequence * batch
        seconds = max(reading, computing) if self.roofline else reading + computing
        seconds *= 1 + self.thrash * min(1, 10 * max(0, own / self.cache - 0.9))
        return seconds / (1 + self.speculation / (1 + batch / 48))

    def varied(self, chance: random.Random) -> "Engine":
        def near(value: float) -> float:
            return value * chance.lognormvariate(0, 0.3)

        return replace(
            self,
            step=near(self.step),
            a_sequence=near(self.a_sequence),
            a_context_token=near(self.a_context_token),
            a_prompt_token=near(self.a_prompt_token),
            seats=round(near(self.seats)),
            cache=near(self.cache),
        )


@dataclass(slots=True)
class _Request:
    turns_left: int
    history: int = 0  # the tokens of the turns before
    asked: float = 0
    begun: float = 0
    prompt: int = 0
    answer: int = 0
    ended: float = 0


@dataclass
class Run:
    concurrency: int
    requests: list[_Request] = field(default_factory=list)  # as they ended
    issues: list[tuple[float, float]] = field(default_factory=list)  # time, and tokens so far
    full_until: float = 0  # when a user first had nothing left to ask

    def summary(self, is_agentic: bool) -> Measurement:
        """What the client reports. It stops counting an agentic run's turns when a user is done."""
        counted = [r for r in self.requests if not is_agentic or r.asked <= self.full_until]
        return _measure(self.concurrency, counted, max(request.ended for request in counted))

    def steady(self) -> Measurement:
        """The second half of the time for which every user was busy."""
        since, before = self.issues[(self.concurrency + len(self.issues)) // 2]
        until, after = self.issues[-1]
        counted = [request for request in self.requests if since < request.ended <= until]
        found = _measure(self.concurrency, counted, until - since)
        return replace(found, seconds=found.output_tokens / (after - before) * (until - since))


def _measure(concurrency: int, requests: list[_Request], seconds: float) -> Measurement:
    ttft = sorted(1000 * (r.begun - r.asked) for r in requests)
    tpot = sorted(1000 * (r.ended - r.begun) / r.answer for r in requests)
    median, p90 = len(requests) // 2, len(requests) * 9 // 10
    return Measurement(
        *(concurrency, seconds, len(requests), sum(r.answer for r in requests)),
        sum(r.ended - r.asked for r in requests),
        *(ttft[median], ttft[p90], tpot[median], tpot[p90]),
    )


def length(lengths: Lengths, chance: random.Random) -> int:
    median, spread, most = lengths
    return max(2, min(most, round(median * math.exp(spread * chance.gauss()))))


def run(
    engine: Engine, data: Data, users: int, samples: int, chance: random.Random, slowness: float = 1
) -> Run:
    result = Run(users)
    running: list[tuple[float, int, _Request]] = []  # by the reading of `clock` at which each ends
    paused: list[tuple[float, int, _Request]] = []  # by the time of each one's next turn
    waiting: deque[_Request] = deque()
    order = count()  # breaks ties
    now = clock = made = 0.0  # `clock` is the tokens that a request would have by now
    context = sessions = 0.0  # the tokens of running requests, and of all open trajectories

    def issue() -> None:
        result.issues.append((now, made))
        waiting.append(_Request(length(data.turns, chance) if data.turns else 1, asked=now))

    for _ in range(users):
        issue()
    while running or waiting or paused:
        while paused and paused[0][0] <= now:
            waiting.append(heapq.heappop(paused)[2])
        has_room = context < engine.cache * engine.replicas
        if waiting and has_room and len(running) < engine.seats * engine.replicas:
            new = waiting.popleft()
            new.prompt, new.answer = length(data.prompt, chance), length(data.answer, chance)
            kept = min(1, engine.cache * engine.replicas / max(1, sessions)) ** 3
            reading = (new.prompt + new.history * (1 - kept)) * engine.a_prompt_token * slowness
            now += reading / min(engine.replicas, users)
            new.begun = now
            context += new.history + new.prompt
            heapq.heappush(running, (clock + new.answer, next(order), new))
            continue
        if not running:
            now = paused[0][0]
            continue
        pace = engine.token_seconds(len(running), context) * slowness
        to_end = running[0][0] - clock
        is_cut_short = bool(paused) and paused[0][0] < now + to_end * pace
        tokens = (paused[0][0] - now) / pace if is_cut_short else to_end
        now = paused[0][0] if is_cut_short else now + tokens * pace
        clock += tokens
        made += tokens * len(running)
        context += tokens * len(running)
        if is_cut_short:
            continue
        done = heapq.heappop(running)[2]
        done.ended = now
        result.requests.append(done)
        history = done.history + done.prompt + done.answer
        context -= history
        sessions -= done.history
        if done.turns_left > 1:
            sessions += history
            asked = now + data.tool_seconds * chance.expovariate(1)
            later = _Request(done.turns_left - 1, history, asked)
            heapq.heappush(paused, (asked, next(order), later))
        elif len(result.issues) < samples:
            issue()
        elif not result.full_until:
            result.full_until = now
    return result
