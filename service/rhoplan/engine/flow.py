"""Classifies inputs with a flow network, within the limits, and accounts for the work."""

import time

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.flow_model import FlowManifest
from rhoplan.bundle.store import Bundle
from rhoplan.engine.flow_messages import FlowInfo, InferReply, InferRequest, InferResult, Trace, in_turns
from rhoplan.engine.messages import Compute, Limits, Timing, as_matrix
from rhoplan.errors import TooLarge
from rhoplan.flow import Render, Status, Trajectory, step_doubling, uniform_grid
from rhoplan.flow.render import Counts, Reals
from rhoplan.runtime.flow_model import FlowModel
from rhoplan.runtime.graph import RuntimeOptions

__all__ = ["FlowEngine", "FlowInfo", "InferReply", "InferRequest", "InferResult"]

# One input's forces run one after another, so they cost far more time than the same number across a batch.
MAX_INPUT_EVALUATIONS = 20_000
# A trace has at most one point a force, so this bounds the reply's size.
MAX_TRACED_NUMBERS = 500_000

_CHUNK = 2048  # Inputs rendered together: enough to hide numpy's overhead, few enough to stay in cache.
_STATUS_NAMES = [status.name.lower() for status in Status]


class _MeteredForce:
    """One request's view of the force graph. It counts the rows that enter, and refuses to pass the limit."""

    def __init__(self, model: FlowModel, limit: int, trace: bool) -> None:
        self._graph, self._limit, self._trace = model.force, limit, trace
        self.rows = 0

    def __call__(self, q: Reals, rows: Counts) -> Reals:
        self.check(self.rows + len(q))
        self.rows += len(q)
        return self._graph(q)

    def check(self, needed: int) -> None:
        if needed > self._limit:
            raise TooLarge(
                f"this request needs at least {needed:,} field evaluations, and the limit"
                f"{' with trace' if self._trace else ''} is {self._limit:,}; "
                "send fewer inputs, or use a looser tol, fewer steps or max_evaluations"
            )


class FlowEngine:
    """Safe to call from several threads."""

    def __init__(self, bundle: Bundle[FlowManifest], options: RuntimeOptions, limits: Limits) -> None:
        self.name, self.version, self.bundle = bundle.name, bundle.version, bundle
        self._manifest, self._limits = bundle.manifest, limits
        self._model = FlowModel(bundle, options)

    def info(self) -> FlowInfo:
        manifest = self._manifest
        return FlowInfo(
            name=self.name,
            version=self.version,
            input_size=len(manifest.features),
            features=[feature.name for feature in manifest.features],
            input_low=[feature.low for feature in manifest.features],
            input_high=[feature.high for feature in manifest.features],
            labels=list(manifest.labels),
            steps=manifest.steps,
            span=manifest.span,
            state_size=manifest.size,
            heldout_accuracy=manifest.heldout_accuracy,
        )

    def infer(self, request: InferRequest, arrived: float | None = None) -> InferReply:
        """`arrived` is a `time.perf_counter()` reading, from which the wait in the queue is counted."""
        started = time.perf_counter()
        force = self._admit(request)
        inputs = as_matrix(request.inputs, len(self._manifest.features), "inputs")
        chunks = np.split(inputs, range(_CHUNK, len(inputs), _CHUNK))
        renders = [self._render(request, chunk, force) for chunk in chunks]
        results = [result for render in renders for result in self._results(render)]
        macs = self._manifest.macs
        return InferReply(
            model=self.name,
            version=self.version,
            labels=list(self._manifest.labels),
            results=results,
            compute=Compute(
                field_evaluations=force.rows,
                macs=force.rows * macs["force"] + len(inputs) * (macs["encoder"] + macs["readout"]),
            ),
            timing=Timing.since(started if arrived is None else arrived, started),
        )

    def _admit(self, request: InferRequest) -> _MeteredForce:
        """Refuse what is known to be too large. Step doubling's cost is not, so its meter does the rest."""
        limits, count = self._limits, len(request.inputs)
        if count > limits.max_inputs:
            raise TooLarge(f"inputs has {count:,} rows, and the limit is {limits.max_inputs:,}")
        limit = limits.max_field_evaluations
        if request.trace:
            if count > limits.max_trace_inputs:
                raise TooLarge(f"inputs has {count:,} rows, and the limit with trace is {limits.max_trace_inputs:,}")
            limit = min(limit, MAX_TRACED_NUMBERS // (2 * self._manifest.size + 2))
        force = _MeteredForce(self._model, limit, request.trace)
        if request.tol is None:
            steps = request.steps or self._manifest.steps
            if steps >= MAX_INPUT_EVALUATIONS:
                raise TooLarge(f"steps is over the limit of {MAX_INPUT_EVALUATIONS - 1:,}")
            force.check(count * min(steps + 1, request.max_evaluations or MAX_INPUT_EVALUATIONS))
        return force

    def _render(self, request: InferRequest, inputs: NDArray[np.float64], force: _MeteredForce) -> Render:
        q, p = self._model.encode(inputs)
        span, trace = self._manifest.span, request.trace
        # The request's limit is not shared out as budgets: an input's answer would depend on its batch.
        budget = min(request.max_evaluations or MAX_INPUT_EVALUATIONS, MAX_INPUT_EVALUATIONS)
        if request.tol is not None:
            return step_doubling(
                force,
                q,
                p,
                span,
                request.tol,
                extrapolate=request.extrapolate,
                max_evaluations=budget,
                trace=trace,
            )
        steps = request.steps or self._manifest.steps
        return uniform_grid(force, q, p, span, steps, max_evaluations=budget, trace=trace)

    def _results(self, render: Render) -> list[InferResult]:
        probabilities = self._model.probabilities(render.q, render.p)
        overflowed = (render.status == Status.OK) & np.isnan(probabilities).any(axis=1)
        columns = [
            np.arange(len(probabilities)),
            np.where(overflowed, Status.NON_FINITE, render.status),
            probabilities.argmax(axis=1),
            probabilities,
            render.accepted_steps,
            render.rejected_steps,
            render.field_evaluations,
            render.leapfrog_calls,
        ]
        paths = render.trajectories
        return [
            InferResult(
                label=self._manifest.labels[best] if status == Status.OK else None,
                probabilities=shares if status == Status.OK else None,
                accepted_steps=accepted,
                rejected_steps=rejected,
                field_evaluations=evaluations,
                leapfrog_calls=calls,
                status=_STATUS_NAMES[status],
                trace=_trace(paths[row]) if paths else None,
            )
            for turn in in_turns(len(probabilities), traced=bool(paths))
            for row, status, best, shares, accepted, rejected, evaluations, calls in zip(
                *(column[turn].tolist() for column in columns), strict=True
            )
        ]


def _trace(path: Trajectory) -> Trace:
    finite = (np.isfinite(path.q) & np.isfinite(path.p) & np.isfinite(path.force)).all(axis=1)  # For JSON.
    return Trace(
        t=path.t[finite].tolist(),
        q=path.q[finite].tolist(),
        p=path.p[finite].tolist(),
        force=np.linalg.norm(path.force[finite].astype(np.float64), axis=1).tolist(),
    )
