"""One Gauss-Newton step a decision, with all of `act` in C that CasADi generates. It needs a C compiler, `cc`.

The graph is of matrices (MX). As scalars (SX), each step would be over 100,000 lines of C with no loop to vectorise.
The C is called through ctypes, which is quicker than `casadi.external`, and also allows float32.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import casadi as ca
import numpy as np

from benchmarks.peers.course import Controller, Pilot
from benchmarks.peers.problem import ACTIONS, FRAME, LENGTHS, PROBE, Exit, Problem

# For each way to multiply matrices: CasADi's name for it, the type of a number, and the library of its own to link.
KERNELS = {
    "OpenBLAS": ("classic", "double", ["-l:libcasadi-tp-openblas.so"]),
    "BLASFEO": ("blasfeo", "double", ["-lblasfeo"]),
    "loops in float32": ("reference", "float", []),
}
OPTIONS = {
    "kernel": list(KERNELS),
    "plans_along": ["columns", "rows"],
    "jacobian": ["differences", "forward"],
    "flags": ["-O3 -mprefer-vector-width=512", "-O3", "-O2"],
    "damping": [1e-3, 1e-4, 1e-2],
}


def _decide(problem: Problem, line_search: bool, blas: str, rows: bool, jacobian: str, damping: float) -> ca.Function:
    """From the last state and plan, an observation and the targets, to the new state and plan, and the action."""
    basis, size, first_action = ca.sparsify(ca.DM(problem.basis)), problem.size, problem.first_action

    def turned(values):
        return values.T if rows else values

    def times(inputs, matrix, bias=None):
        matrix = ca.MX(ca.DM(np.float64(matrix if rows else matrix.T)))
        product = ca.mtimes(inputs, matrix, blas) if rows else ca.mtimes(matrix, inputs, blas)
        return product if bias is None else product + turned(ca.repmat(np.float64(bias), 1, turned(inputs).shape[1]))

    def stepper(network: Exit, count: int) -> ca.Function:
        z, action = ca.MX.sym("z", size, count), ca.MX.sym("action", ACTIONS, count)
        hidden = times(turned(ca.vertcat(ca.fmin(ca.fmax(z, -1), 1), action)), network.enter, network.enter_bias)
        for expand, bias, shrink in network.blocks:
            hidden += times(ca.fmax(times(hidden, expand, bias), 0), shrink)
        linear = times(turned(ca.vertcat(z, action)), network.linear, network.linear_bias)
        change = turned(times(hidden, network.leave) + linear)
        frame = z[:FRAME, :] + ca.repmat(problem.ratios, 1, count) * change
        older = z[FRAME : first_action - FRAME, :], action, z[first_action:-ACTIONS, :]
        return ca.Function("step", [z, action], [ca.vertcat(frame, change, *older)])

    def residuals(plans):
        """A column for each flattened plan."""
        count, errors = plans.shape[1], []
        states, gains = ca.repmat(z, 1, count), ca.repmat(problem.gains, 1, count)
        for network, steps in problem.runs:
            step = stepper(network, count)
            for at in range(len(errors), len(errors) + steps):
                states = step(states, plans[ACTIONS * at : ACTIONS * (at + 1), :])
                errors.append(gains * (states[:2, :] - ca.repmat(targets[:, at], 1, count)))
        before = ca.vertcat(ca.repmat(z[first_action : first_action + ACTIONS], 1, count), plans[:-ACTIONS, :])
        return ca.vertcat(*errors, problem.smoothing * (plans - before))

    memory, observation = ca.MX.sym("memory", size + basis.shape[0]), ca.MX.sym("observation", FRAME)
    targets, last, plan = ca.MX.sym("targets", 2, problem.horizon), memory[:size], memory[size:]
    frame, directions = (observation - problem.centre) / problem.radius, basis.shape[1]
    older = last[FRAME : first_action - FRAME], plan[:ACTIONS], last[first_action:-ACTIONS]
    z = ca.vertcat(frame, (frame - last[:FRAME]) / problem.ratios, *older)
    plan = ca.vertcat(plan[ACTIONS:], plan[-ACTIONS:])
    if jacobian == "forward":
        move = ca.MX.sym("move", directions)
        moved = residuals(plan + basis @ move)
        here, slopes = ca.substitute([moved, ca.jacobian(moved, move)], [move], [ca.MX.zeros(directions)])
    else:
        probed = residuals(ca.horzcat(plan, ca.repmat(plan, 1, directions) + PROBE * basis))
        here, slopes = probed[:, 0], (probed[:, 1:] - ca.repmat(probed[:, 0], 1, directions)) / PROBE
    change = basis @ ca.solve(slopes.T @ slopes + damping * ca.DM.eye(directions), -slopes.T @ here, "ldl")
    lengths = LENGTHS if line_search else LENGTHS[:1]
    tried = ca.fmin(ca.fmax(ca.repmat(plan, 1, len(lengths)) + change @ ca.DM(lengths).T, -1), 1)
    plan = tried[:, 0]
    if line_search:
        costs = ca.sum1(residuals(tried) ** 2)
        for index in range(1, len(lengths)):
            plan = ca.if_else(costs[index] < ca.mmin(costs[:index]), tried[:, index], plan)
    action = np.float64(problem.middle) + np.float64(problem.half) * plan[:ACTIONS]
    return ca.Function("decide", [memory, observation, targets], [ca.vertcat(z, plan), action], {"cse": True})


def _compiled(function: ca.Function, real: str, flags: str, libraries: list[str]) -> ctypes.CDLL:
    home, generator = Path(ca.__file__).parent, ca.CodeGenerator("decide", {"casadi_real": real})
    generator.add(function)
    with tempfile.TemporaryDirectory() as folder:
        source = generator.generate(f"{folder}/")
        # In two steps, since linking with -ffast-math would flush subnormal numbers to zero for all the contenders.
        fast = ["-march=native", "-ffast-math", "-fno-semantic-interposition", *flags.split()]
        subprocess.run(["cc", "-c", "-fPIC", *fast, source, "-o", "decide.o"], cwd=folder, check=True)
        linked = [f"-L{home}", f"-Wl,-rpath,{home}", *libraries, "-lm"]
        subprocess.run(["cc", "-shared", "decide.o", "-o", "decide.so", *linked], cwd=folder, check=True)
        return ctypes.CDLL(f"{folder}/decide.so")


def controller(
    problem: Problem, line_search: bool, kernel: str, plans_along: str, jacobian: str, flags: str, damping: float
) -> Controller:
    blas, real, libraries = KERNELS[kernel]
    function = _decide(problem, line_search, blas, plans_along == "rows", jacobian, damping)
    decide, kind = _compiled(function, real, flags, libraries).decide, {"double": np.float64, "float": np.float32}[real]
    path = problem.path.astype(kind)

    def pilot(_seed: int) -> Pilot:
        memory, seen, targets, after, action, work = buffers = [
            np.zeros(size, kind)
            for size in (*map(function.nnz_in, range(3)), *map(function.nnz_out, range(2)), function.sz_w())
        ]
        inputs = (ctypes.c_void_p * function.sz_arg())(*(each.ctypes.data for each in buffers[:3]))
        outputs = (ctypes.c_void_p * function.sz_res())(after.ctypes.data, action.ctypes.data)
        arguments, now = (inputs, outputs, (ctypes.c_longlong * function.sz_iw())(), work.ctypes, 0), 0

        def act(observation: np.ndarray) -> np.ndarray:
            nonlocal now
            memory[:] = after if now else problem.start(observation)
            seen[:], targets[:] = observation, path[now : now + problem.horizon].ravel()
            decide(*arguments)
            now += 1
            return action.copy()

        return act

    return pilot
