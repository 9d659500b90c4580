"""The plain render: every input takes the same kick-drift-kick steps."""

import numpy as np

from rhoplan.flow.render import Force, Reals, Recorder, Render, Status


@np.errstate(over="ignore", invalid="ignore")  # An input that explodes says so in its status.
def uniform_grid(
    force: Force,
    q: Reals,
    p: Reals,
    span: float,
    steps: int,
    *,
    max_evaluations: int | None = None,
    trace: bool = False,
) -> Render:
    """From time 0 to `span` in `steps` steps, which cost `steps` + 1 forces. q and p are (inputs, size)."""
    h = span / steps
    allowed = steps if max_evaluations is None else min(steps, max_evaluations - 1)
    recorder = Recorder() if trace else None
    end_q, end_p = np.empty_like(q), np.empty_like(p)
    status = np.full(len(q), Status.OK if allowed == steps else Status.BUDGET)
    taken = np.full(len(q), allowed)

    rows = np.arange(len(q))
    f = force(q, rows)
    for step in range(allowed + 1):
        if step:
            p = p + h / 2 * f
            q = q + h * p
            f = force(q, rows)
            p = p + h / 2 * f
        if recorder:
            recorder.add(rows, np.full(len(rows), span * (step / steps)), q, p, f)
        if not (np.isfinite(q).all() and np.isfinite(p).all()):
            finite = (np.isfinite(q) & np.isfinite(p)).all(axis=1)
            lost = rows[~finite]
            end_q[lost], end_p[lost] = q[~finite], p[~finite]
            status[lost], taken[lost] = Status.NON_FINITE, step
            rows, q, p, f = rows[finite], q[finite], p[finite], f[finite]
            if not rows.size:
                break
    end_q[rows], end_p[rows] = q, p

    return Render(
        q=end_q,
        p=end_p,
        status=status,
        accepted_steps=taken,
        rejected_steps=np.zeros_like(taken),
        field_evaluations=taken + 1,
        leapfrog_calls=taken,
        trajectories=recorder.trajectories() if recorder else None,
    )
