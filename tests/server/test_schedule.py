"""The scheduling rule, on one simulated thread with a simulated clock."""

import math
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rhoplan.server.schedule import SHARE, Job, Pace, Schedule

SLICE_S, PARSE_S = 0.002, 0.0002


@dataclass
class Plan:
    arrives: float
    needs_s: float
    within_s: float = math.inf
    guess: float = 1.0  # Its predicted time over its real one.
    ends: float = math.inf
    got_s: float = 0.0

    @property
    def finished(self):
        return self.got_s >= self.needs_s - 1e-9

    @property
    def on_time(self):
        return self.finished and self.ends <= self.arrives + self.within_s


def simulate(plans):
    coming, schedule, running, now = sorted(plans, key=lambda plan: -plan.arrives), Schedule(), {}, 0.0
    while coming or running:
        now = now if running else max(now, coming[-1].arrives)
        while coming and coming[-1].arrives <= now:
            schedule.waiting.append(job := Job(coming[-1].arrives))
            running[job] = coming.pop()
        job, started = schedule.take(now), now
        plan, turn_ends = running[job], now + schedule.turn_s(job)
        turn_ends = min(turn_ends, coming[-1].arrives if coming else math.inf)
        if job.predicted_s is None:
            job.predicted_s, job.deadline = plan.guess * plan.needs_s, plan.arrives + plan.within_s
            now += PARSE_S
        while not plan.finished and now < job.deadline and (now == started or now < turn_ends):
            now += (sliced := min(SLICE_S, plan.needs_s - plan.got_s))
            plan.got_s += sliced
        schedule.charge(job, started, now)
        if plan.finished or now >= job.deadline:
            running.pop(job).ends = now
        else:
            schedule.waiting.append(job)


def fleet(phases, seconds=2, needs_s=0.006, within_s=0.05, guess=1.0):
    """A robot for each phase, at 10 Hz."""
    return [Plan((tick + phase) / 10, needs_s, within_s, guess) for phase in phases for tick in range(10 * seconds)]


@given(
    phases=st.lists(st.floats(0, 1), min_size=6, max_size=6),
    guess=st.floats(0.5, 2),
    others=st.lists(st.tuples(st.floats(0, 1), st.floats(0.2, 1), st.sampled_from([0.02, 20, math.inf])), max_size=3),
)
def test_no_long_plan_makes_a_robot_late(phases, guess, others):
    robots, long = fleet(phases, guess=guess), [Plan(*other, guess) for other in others]
    simulate(robots + long)
    assert all(plan.on_time for plan in robots)
    assert all(plan.finished for plan in long if plan.within_s > 1)


def test_the_earlier_deadline_goes_first_though_it_came_later_and_is_longer():
    relaxed, pressed = Plan(0, 0.02, 0.2), Plan(0.001, 0.03, 0.035)
    simulate([relaxed, pressed])
    assert relaxed.on_time and pressed.on_time


def test_a_plan_without_a_deadline_keeps_its_share_when_deadlines_fill_the_thread():
    patient = Plan(0.1, 0.2)
    simulate([*fleet([index / 30 for index in range(30)], seconds=4), patient])
    assert patient.ends - patient.arrives == pytest.approx(patient.needs_s / SHARE, rel=0.15)


def test_short_plans_pass_a_long_one_without_starving_it():
    short, long = [Plan(index * 0.005, 0.005) for index in range(600)], Plan(0, 0.2)
    simulate([long, *short])
    assert max(plan.ends - plan.arrives for plan in short[:15]) < 0.02
    assert long.ends < 2.5 < short[-1].ends


def test_under_overload_most_of_the_thread_still_goes_to_plans_that_end_on_time():
    robots = fleet([index / 50 for index in range(50)])
    simulate(robots)
    assert sum(plan.needs_s for plan in robots if plan.on_time) > 0.7 * 2
    assert all(plan.ends < plan.arrives + plan.within_s + 2 * SLICE_S for plan in robots)


def test_searches_that_use_all_their_time_share_it_evenly():
    greedy = [Plan(0, 1.0, 0.05) for _ in range(4)]
    simulate(greedy)
    assert min(plan.got_s for plan in greedy) >= 0.01


@pytest.mark.parametrize("slowness", [0.3, 4])
def test_the_pace_of_a_machine_is_learned_and_one_pause_hardly_moves_it(slowness):
    pace = Pace()
    for _ in range(30):
        pace.learn(0.01, 0.01 * slowness)
    assert pace.factor == pytest.approx(slowness, rel=0.02)
    pace.learn(0.01, 10.0)
    assert pace.factor < 1.2 * slowness
