"""Run one case: start every contestant, warm each up, then time them in turn, round after round."""

import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from .cases import PEERS, Case
from .processes import Failure

WARM_UP = 0.3  # seconds
JIT_WARM_UP = 8  # Node is still gaining speed after 5 s
SLOW_CALL = 3  # seconds; a call that takes longer is timed once
PATIENCE = 120


@dataclass
class Result:
    case: Case
    samples: dict = field(default_factory=dict)
    added_megabytes: dict = field(default_factory=dict)
    failures: dict = field(default_factory=dict)

    def median(self, who):
        return statistics.median(self.samples[who])

    def ratio(self, against):
        """How many times better ours is, or None. Against "best", the least of the peers' ratios."""
        if against == "best":
            ratios = [self.ratio(who) for who in PEERS if who in self.case.contestants]
            return None if None in ratios else min(ratios, default=None)
        if not {"ours", against} <= self.samples.keys():
            return None
        ratio = self.median("ours") / self.median(against)
        return ratio if self.case.unit == "calls/s" else 1 / ratio


@contextmanager
def attempt(result, who, seconds):
    """Record a failure or a hang of `who`, so that the others go on."""

    def give_up(*_):
        raise Failure("no answer in time")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE + int(seconds))
    try:
        yield
    except Exception as error:
        result.failures[who] = f"{type(error).__name__}: {error}"
        result.samples.pop(who, None)
    finally:
        signal.alarm(0)


def run(case, *, only, rounds, seconds, warm_up):
    result, ready, slow = Result(case), {}, set()
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        starting = {
            who: pool.submit(driver, stack)
            for who, driver in case.contestants.items()
            if not only or who in only
        }
        for who, future in starting.items():
            with attempt(result, who, 0):
                ready[who] = future.result()
        for who, sample in ready.items() if warm_up else ():
            span, start = JIT_WARM_UP if who == "typescript" else WARM_UP, time.perf_counter()
            with attempt(result, who, span):
                figure = sample(span)
                if time.perf_counter() - start > span + SLOW_CALL:
                    result.samples[who] = [figure]
                    slow.add(who)
        for number in range(rounds):
            for who in reversed(ready) if number % 2 else ready:
                if who not in slow and who not in result.failures:
                    with attempt(result, who, seconds):
                        result.samples.setdefault(who, []).append(ready[who](seconds))
        for who in result.samples:
            if hasattr(ready[who], "added_megabytes"):
                result.added_megabytes[who] = ready[who].added_megabytes()
    return result
