"""Which job gets a thread for its next slice. No clock or thread is used here, so a simulation can test it."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

SHARE = 0.1  # Of a thread's time, for jobs that would otherwise always be passed over.
PATIENCE_S = 0.1  # How long they are passed over first. A burst of robots that is over sooner is not interrupted.
MARGIN_S = 0.25  # A deadline with more slack than this, and than its job's own length, is not pressing yet.
TURN_S = 0.02  # Among jobs with no deadline. Ranking a full queue after every slice would cost a tenth of the core.

_AT_ONCE, _PRESSING, _SHORTEST = range(3)


@dataclass(eq=False)
class Job:
    """Times are in seconds, on one clock."""

    arrived: float
    predicted_s: float | None = None  # Of compute in all. None until its request has been parsed.
    deadline: float = math.inf
    spent_s: float = 0.0
    last_ran: float = -math.inf

    @property
    def remaining_s(self) -> float:
        """A job that has outrun its prediction is taken to need more, the further it has."""
        left = (self.predicted_s or 0.0) - self.spent_s
        return max(left, -left / 4)

    def rank(self, now: float) -> tuple[int, float]:
        """The least runs next."""
        left, needed = self.deadline - now, self.remaining_s
        if self.predicted_s is None or left <= 0:  # To be parsed, or answered with what it has. Both are quick.
            return _AT_ONCE, self.arrived
        if needed > left:
            # It will be cut short anyway, so it must not make others late too. Such searches share evenly.
            return _SHORTEST, self.spent_s
        if left - needed < max(needed, MARGIN_S):
            return _PRESSING, self.deadline
        return _SHORTEST, needed


J = TypeVar("J", bound=Job)


class Schedule(Generic[J]):
    """Earliest deadline first among the jobs that can still meet a pressing one, and then shortest first."""

    def __init__(self) -> None:
        self.waiting: list[J] = []
        self._owed_s = 0.0  # To the jobs that have been passed over.
        self._terms: dict[J, float] = {}  # For each running job: what a second of its turn adds to that.

    def take(self, now: float) -> J:
        """The job to run next. Pass it to `charge` after its turn."""
        if self._owed_s <= SHARE * PATIENCE_S and (job := self._plainly_new()):
            self._terms[job] = 0.0
            self.waiting.remove(job)
            return job
        ranked = sorted(self.waiting, key=lambda each: each.rank(now))
        job = neglected = ranked[0]
        if unhurried := [each for each in ranked if each.predicted_s is not None and each.deadline - now > MARGIN_S]:
            # The oldest, so that each gets its turn in the end, and the shortest, so that it need not wait for that.
            oldest = min(unhurried, key=lambda each: each.arrived)
            shortest = unhurried[0]
            neglected = oldest if shortest is job or oldest.last_ran <= shortest.last_ran else shortest
        if neglected is job:
            self._owed_s = self._terms[job] = 0.0
        elif self._owed_s > SHARE * PATIENCE_S:
            job, self._terms[neglected] = neglected, SHARE - 1
        else:
            self._terms[job] = SHARE
        self.waiting.remove(job)
        return job

    def turn_s(self, job: J) -> float:
        """How long the job just taken may go on, slice after slice, unless another arrives."""
        if not self.waiting:
            return math.inf
        urgent = any(each.predicted_s is None or each.deadline < math.inf for each in (job, *self.waiting))
        return 0.0 if urgent else TURN_S

    def charge(self, job: J, started: float, now: float) -> None:
        """Account for a turn. If the job has more to do, put it back in `waiting`."""
        job.spent_s += now - started
        job.last_ran = now
        self._owed_s += self._terms.pop(job) * (now - started)

    def _plainly_new(self) -> J | None:
        """The oldest job that is not parsed yet, if no deadline can have come. That needs no ranking."""
        if any(each.deadline < math.inf for each in self.waiting):
            return None
        return next((each for each in self.waiting if each.predicted_s is None), None)


class Pace:
    """How long one kind of plan really takes on this machine, as a multiple of its time on a nominal core."""

    def __init__(self) -> None:
        self.factor = 1.0

    def learn(self, nominal_s: float, taken_s: float) -> None:
        # A pause of the whole process says nothing of the next plan, so no one reading may move it far.
        self.factor *= min(max(taken_s / (nominal_s * self.factor), 0.5), 2.0) ** 0.2
