"""One Gauss-Newton step a decision, with all of `act` in one jitted float32 function."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.course import Controller, Pilot
from benchmarks.peers.problem import ACTIONS, FRAME, LENGTHS, PROBE, Exit, Problem

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)  # Handing a call to another thread only adds to its time.

OPTIONS = {
    "jacobian": ["differences", "forward"],
    "plans_along": ["rows", "columns"],
    "vector_bits": [512, 256],
    "ynnpack": [True, False],
    "unroll": [1, 3],
    "damping": [1e-3, 1e-4, 1e-2],
}


def controller(
    problem: Problem,
    line_search: bool,
    jacobian: str,
    plans_along: str,
    vector_bits: int,
    ynnpack: bool,
    unroll: int,
    damping: float,
) -> Controller:
    basis, size, first_action = jnp.float32(problem.basis), problem.size, problem.first_action
    features = int(plans_along == "rows")  # The axis that they lie along.
    part, join = partial(jax.lax.slice_in_dim, axis=features), partial(jnp.concatenate, axis=features)

    def each(vector):
        return jnp.expand_dims(jnp.float32(vector), 1 - features)

    def times(inputs, matrix):
        return inputs @ matrix if features else matrix.T @ inputs

    def step(network: Exit, z, action):
        hidden = times(join([z.clip(-1, 1), action]), network.enter) + each(network.enter_bias)
        for expand, bias, shrink in network.blocks:
            hidden += times(jnp.maximum(times(hidden, expand) + each(bias), 0), shrink)
        change = times(hidden, network.leave) + times(join([z, action]), network.linear) + each(network.linear_bias)
        frame = part(z, 0, FRAME) + each(problem.ratios) * change
        older = part(z, FRAME, first_action - FRAME), action, part(z, first_action, size - ACTIONS)
        return join([frame, change, *older]), part(frame, 0, 2)

    def residuals(z, targets, plans):
        """A row for each flattened plan."""
        count, places, first = len(plans), [], 0
        actions = plans.reshape(count, -1, ACTIONS).transpose((1, 0, 2) if features else (1, 2, 0))
        states = each(z).repeat(count, 1 - features)
        for network, steps in problem.runs:
            states, visited = jax.lax.scan(
                partial(step, network), states, actions[first : first + steps], unroll=unroll
            )
            places, first = [*places, visited], first + steps
        errors = (jnp.concatenate(places).transpose((1, 0, 2) if features else (2, 0, 1)) - targets) * problem.gains
        before = jnp.hstack([z[None, first_action : first_action + ACTIONS].repeat(count, 0), plans[:, :-ACTIONS]])
        return jnp.hstack([errors.reshape(count, -1), problem.smoothing * (plans - before)])

    def decide(memory, observation):
        """`memory` is the last state, the last plan and the count of decisions: one array is the quickest to pass."""
        last, plan, now = memory[:size], memory[size:-1], memory[-1]
        frame = (observation - problem.centre) / problem.radius
        older = last[FRAME : first_action - FRAME], plan[:ACTIONS], last[first_action:-ACTIONS]
        z = jnp.concatenate([frame, (frame - last[:FRAME]) / problem.ratios, *older])
        plan = jnp.concatenate([plan[ACTIONS:], plan[-ACTIONS:]])
        of = partial(residuals, z, jax.lax.dynamic_slice_in_dim(problem.path, now.astype(int), problem.horizon))
        if jacobian == "forward":
            along = partial(jax.jvp, lambda plan: of(plan[None])[0], [plan])
            here, slopes = jax.vmap(lambda direction: along([direction]), out_axes=(None, 0))(basis.T)
        else:
            probed = of(jnp.vstack([plan, plan + PROBE * basis.T]))
            here, slopes = probed[0], (probed[1:] - probed[0]) / PROBE
        curvature = slopes @ slopes.T + damping * jnp.eye(len(slopes))
        change = basis @ jax.scipy.linalg.solve(curvature, -slopes @ here, assume_a="pos")
        tried = (plan + LENGTHS[:, None] * change).clip(-1, 1)
        plan = tried[jnp.square(of(tried)).sum(axis=1).argmin()] if line_search else tried[0]
        return jnp.concatenate([z, plan, now[None] + 1]), problem.middle + problem.half * plan[:ACTIONS]

    def start(observation):
        return jnp.float32(np.r_[problem.start(observation), 0])

    flags = {"xla_cpu_prefer_vector_width": vector_bits, "xla_cpu_enable_fast_math": True}
    flags |= {} if ynnpack else {"xla_cpu_experimental_ynn_fusion_type": ""}
    example = np.zeros(FRAME, np.float32)
    compiled = jax.jit(decide, donate_argnums=0).lower(start(example), example).compile(flags)

    def pilot(_seed: int) -> Pilot:
        memory = None

        def act(observation: np.ndarray) -> np.ndarray:
            nonlocal memory
            memory, action = compiled(start(observation) if memory is None else memory, np.float32(observation))
            return np.asarray(action)

        return act

    return pilot
