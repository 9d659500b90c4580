"""Heats the house for the least bill, beside a thermostat, and plots both.

python -m examples.heat models/house
python -m examples.heat models/switched --min-hold 4
"""

import argparse
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

import rhoplan
from examples.house import COMFORT, DAY, PUMP_KW, House, price, thermostat
from examples.plant import Values

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", help="A bundle's folder.")
parser.add_argument("--min-hold", type=int, help="For a switched pump: the fewest quarters of an hour on or off.")
parser.add_argument("--days", type=int, default=4)
parser.add_argument("--seed", type=int, default=0, help="Of the weather.")
parser.add_argument("--plot", default="house.png")
arguments = parser.parse_args()

model = rhoplan.load(arguments.model)
controller = model.controller(
    seed=0,
    horizon=DAY,
    task_weight=0,
    costs={"bill": f"{PUMP_KW / 4} * price * pump"},
    constraints={"comfort": "{} <= inside <= {}".format(*COMFORT)},
    min_hold=arguments.min_hold and {"pump": arguments.min_hold},
)
switched = bool(model.models()[0].action_levels)
control = thermostat(switched)


def plan(house: House, inside: float) -> float:
    prices = price(house.decision + np.arange(DAY))
    return float(controller.act([inside], disturbances=house.forecast(), parameters={"price": prices})[0])


def run(policy: Callable[[House, float], float]) -> Values:
    """For each decision: the true temperature after it, the pump, the bill and the temperature outside."""
    house, rows = House(), []
    (inside,), _ = house.reset(seed=arguments.seed)
    for _ in range(arguments.days * DAY):
        pump, outside = policy(house, inside), house.forecast()["outside"][0]
        (inside,), reward, *_ = house.step(np.array([pump]))
        rows.append((house.state[0], pump, -reward, outside))
    return np.transpose(rows)


figure, days = Figure(figsize=(10, 5.5), layout="constrained"), np.arange(arguments.days * DAY) / DAY
temperatures, pumps, given = figure.subplots(3, sharex=True, height_ratios=[3, 2, 2])
for name, policy, colour in (("thermostat", lambda _, inside: control(inside, 20.5), "0.6"), ("planned", plan, "C0")):
    inside, pump, bill, outside = run(policy)
    discomfort = np.abs(inside - inside.clip(*COMFORT)).sum() / 4
    print(f"{name:10} bill {bill.sum():.2f}, discomfort {discomfort:.2f} K·h")
    temperatures.plot(days, inside, color=colour, label=f"{name}: a bill of {bill.sum():.2f}")
    pumps.fill_between(days, pump, step="post", color=colour, alpha=0.6, linewidth=0)
temperatures.axhspan(*COMFORT, color="C2", alpha=0.08)
temperatures.set(ylabel="inside, °C")
temperatures.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
pumps.set(ylabel="pump")
given.plot(days, outside, color="C1")
given.set(ylabel="outside, °C (orange)", xlabel="days")
prices = given.twinx()
prices.step(days, price(np.arange(len(days))), where="post", color="C3", linewidth=0.8)
prices.set(ylabel="price (red)")
figure.savefig(arguments.plot, dpi=90)
