"""A state model's rollout, compiled.

A layer is a product of a few rows with weights that stay in cache, which BLAS and onnxruntime spend more time
dispatching than multiplying. Here a layer's outputs lie along the vector's lanes, and a tile of rows shares each load
of weights. A row's sums are taken in one order, so its result does not depend on the rows beside it.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.jit import kernel, subroutine

_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_LANES = 16 if "+avx512f" in _FEATURES else 8
# Eight sums hide the latency of two multiply-add units, and fit a processor with sixteen vector registers.
TILE_ROWS, _TILE_VECTORS = 4, 2
PANEL = _LANES * _TILE_VECTORS  # The outputs of a tile. A panel's weights are its biases, then a row for each input.
ALIGNMENT = 16  # Numbers in a cache line. A load across two takes twice as long.
_GROUP = 32  # Rows that go through a layer together, so that they and its weights fit the first cache.


def _layer(*, relu: bool = False, residual: bool = False) -> Callable[..., None]:
    """Emits `(weights, at, work, stride, rows, source, inputs, target, outputs)`, which works within `work`.

    Row i reads from `i × stride + source` and writes from `i × stride + target`. The layer's panels start at `at`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        weights, work = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 2))
        _, at, _, stride, rows, source, inputs, target, outputs = arguments
        vector, index = ir.VectorType(ir.FloatType(), _LANES), at.type
        zero, first_lane = vector(None), ir.VectorType(ir.IntType(32), _LANES)(None)
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_LANES}f32"
        )

        def lanes(pointer: Any, which: int) -> Any:
            return builder.bitcast(builder.gep(pointer, [index(which * _LANES)]), vector.as_pointer())

        tile = [(row, which) for row in range(TILE_ROWS) for which in range(_TILE_VECTORS)]
        sums = {place: cgutils.alloca_once(builder, vector) for place in tile}
        with cgutils.for_range_slice(builder, index(0), outputs, index(PANEL)) as (column, _):
            panel = builder.gep(weights, [builder.add(at, builder.mul(column, builder.add(inputs, index(1))))])
            with cgutils.for_range_slice(builder, index(0), rows, index(TILE_ROWS)) as (first, _):
                starts = [builder.mul(builder.add(first, index(row)), stride) for row in range(TILE_ROWS)]
                reads = [builder.gep(work, [builder.add(start, source)]) for start in starts]
                writes = [builder.gep(work, [builder.add(start, builder.add(target, column))]) for start in starts]
                for row, which in tile:
                    begun = lanes(writes[row] if residual else panel, which)
                    builder.store(builder.load(begun, align=4), sums[row, which])
                with cgutils.for_range(builder, inputs) as loop:
                    line = builder.gep(panel, [builder.mul(builder.add(loop.index, index(1)), index(PANEL))])
                    loaded = [builder.load(lanes(line, which), align=4) for which in range(_TILE_VECTORS)]
                    for row in range(TILE_ROWS):
                        number = builder.load(builder.gep(reads[row], [loop.index]))
                        spread = builder.insert_element(zero, number, ir.IntType(32)(0))
                        spread = builder.shuffle_vector(spread, zero, first_lane)
                        for which, weight in enumerate(loaded):
                            total = sums[row, which]
                            builder.store(builder.call(fused, [spread, weight, builder.load(total)]), total)
                for row, which in tile:
                    result = builder.load(sums[row, which])
                    if relu:  # NaN stays NaN.
                        result = builder.select(builder.fcmp_ordered("<", result, zero), zero, result)
                    builder.store(result, lanes(writes[row], which), align=4)

    def typed(context, weights, at, work, stride, rows, source, inputs, target, outputs):  # type: ignore[no-untyped-def]
        return numba.void(weights, numba.intp, work, *[numba.intp] * 6), emit

    return intrinsic(typed)


_affine, _rectified, _residual = _layer(), _layer(relu=True), _layer(residual=True)


@subroutine
def _move_body(places: NDArray[np.int64], scales: Floats, work: Floats, before: int, changed: int, at: int) -> None:
    """Fills 36 numbers of `work` from `at`, in the order of `Body`. The state and its change are also in `work`."""
    for i in range(21):
        work[at + i] = work[(before if i < 12 else changed) + places[i]] * scales[0, i] + scales[1, i]
    x, y, z = work[at + 18], work[at + 19], work[at + 20]
    gain = 4 / (4 + x * x + y * y + z * z)
    for i in range(4):  # The matrix's rows, and then the velocity: each is a vector that the body turns away from.
        a, b, c = work[at + 3 * i], work[at + 3 * i + 1], work[at + 3 * i + 2]
        to, pushed_a, pushed_b, pushed_c = at + 27 + 3 * i, 0.0, 0.0, 0.0
        if i < 3:
            work[at + 21 + i] = a * work[at + 12] + b * work[at + 13] + c * work[at + 14]
        else:
            to, pushed_a, pushed_b, pushed_c = at + 24, work[at + 15], work[at + 16], work[at + 17]
        a, b, c = a + pushed_a, b + pushed_b, c + pushed_c
        d, e, f = b * z - c * y, c * x - a * z, a * y - b * x
        work[to] = pushed_a + gain * (d + (e * z - f * y) / 2)
        work[to + 1] = pushed_b + gain * (e + (f * x - d * z) / 2)
        work[to + 2] = pushed_c + gain * (f + (d * y - e * x) / 2)


@kernel("f4[::1], i8[::1], f4[::1], f4[::1], i8[::1], f4[:, ::1], f4[:, :, ::1], f4[:, :, ::1], i8[::1], f4[:, ::1], "
        "i8, i8", nogil=True)  # fmt: skip
def roll_out(
    weights: Floats,
    sizes: NDArray[np.int64],
    ratios: Floats,
    fading: Floats,
    body_places: NDArray[np.int64],
    body_scales: Floats,
    states: Floats,
    actions: Floats,
    depths: NDArray[np.int64],
    added: Floats,
    first: int,
    last: int,
) -> None:
    """Fills `states[first + 1 : last + 1]`. `added` is empty, or has a row to add to each step's result.

    See `PackedNetwork` for the first six.
    """
    width, blocks, between_exits, changes = sizes[0], sizes[1], sizes[2], sizes[3]
    size, frame, action_size = states.shape[2], len(ratios), actions.shape[2]
    inputs, outputs, first_action = size + action_size, -(-frame // PANEL) * PANEL, frame * (1 + changes)
    first_average = first_action + sizes[4] * action_size
    # What a running average takes in: the change and the action that leave the remembered ones.
    oldest_change, oldest_action = first_action - frame, first_average - action_size if sizes[4] else size
    # A row of work: the hidden state; the inputs, whole and clamped; a block's wide layer; the change.
    padded = -(-inputs // ALIGNMENT) * ALIGNMENT
    whole, clamped, wide = width, width + padded, width + 2 * padded
    change = wide + max(2 * width, 3 * ALIGNMENT)  # A body's step also works in the wide layer's room.
    stride = change + outputs
    spare = np.empty(min(_GROUP, states.shape[1] + TILE_ROWS) * stride + ALIGNMENT, np.float32)
    for i in range(len(spare)):  # The rows that fill a tile must hold no subnormal number, which would slow it.
        spare[i] = 0
    work = spare[-(np.int64(spare.ctypes.data) // 4) % ALIGNMENT :]
    expand, shrink = (width + 1) * 2 * width, (2 * width + 1) * width
    first_block = (inputs + 1) * width
    first_exit = first_block + blocks * (expand + shrink)
    one, unsigned = np.float32(1), np.uint64  # An unsigned index has no check for wrapping, so its loop vectorises.

    for start in range(0, states.shape[1], _GROUP):
        rows = min(_GROUP, states.shape[1] - start)
        for step in range(first, last):
            for row in range(rows):
                at = row * stride
                for i in range(size):
                    work[unsigned(at + whole + i)] = states[step, start + row, i]
                for i in range(size):
                    value = states[step, start + row, i]
                    work[unsigned(at + clamped + i)] = one if value > one else -one if value < -one else value
                for i in range(action_size):
                    value = actions[step, start + row, i]
                    work[unsigned(at + whole + size + i)] = value
                    work[unsigned(at + clamped + size + i)] = one if value > one else -one if value < -one else value
            _affine(weights, 0, work, stride, rows, clamped, inputs, 0, width)
            for block in range(depths[step]):
                at = first_block + block * (expand + shrink)
                _rectified(weights, at, work, stride, rows, 0, width, wide, 2 * width)
                _residual(weights, at + expand, work, stride, rows, wide, 2 * width, 0, width)
            at = first_exit + (depths[step] // between_exits - 1) * (width + inputs + 1) * outputs
            _affine(weights, at, work, stride, rows, 0, width + inputs, change, outputs)
            for row in range(rows):
                before, changed, to = row * stride + whole, row * stride + change, start + row
                for i in range(frame):
                    moved = work[unsigned(changed + i)]
                    states[step + 1, to, i] = work[unsigned(before + i)] + ratios[i] * moved
                    if changes:
                        states[step + 1, to, unsigned(frame + i)] = moved
                for i in range(first_action - 2 * frame):
                    states[step + 1, to, unsigned(2 * frame + i)] = work[unsigned(before + frame + i)]
                for i in range(min(action_size, first_average - first_action)):
                    states[step + 1, to, unsigned(first_action + i)] = work[unsigned(before + size + i)]
                for i in range(first_average - first_action - action_size):
                    older = work[unsigned(before + first_action + i)]
                    states[step + 1, to, unsigned(first_action + action_size + i)] = older
                source = before + oldest_change if changes else changed
                for index in range(len(fading)):
                    at = first_average + index * (frame + action_size)
                    for i in range(frame + action_size):
                        average = work[unsigned(before + at + i)]
                        newest = work[unsigned(source + i if i < frame else before + oldest_action + i - frame)]
                        states[step + 1, to, unsigned(at + i)] = average + fading[index] * (newest - average)
                if len(body_places):
                    scratch = row * stride + wide
                    _move_body(body_places, body_scales, work, before, changed, scratch)
                    for i in range(21, 36):
                        states[step + 1, to, body_places[i]] += work[scratch + i] * body_scales[0, i]
                if len(added):
                    for i in range(size):
                        states[step + 1, to, i] += added[step, i]
