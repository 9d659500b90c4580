"""Loading and running a graph that nobody has vouched for, with onnxruntime's errors put plainly."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import onnx
import onnx.parser

from rhoplan.bundle.episodes import Floats
from rhoplan.errors import BadBundle, RhoplanError
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_training.models.imported.reading import MAX_TRIPS, TRIP_LIMIT, opset

MAX_CALL_S = 10.0  # By the clock, for one row or one fixed batch.

_SAFE_OPSET = 18  # Every exporter writes it, and every onnxruntime that a server may have runs it.


def load(content: bytes) -> Graph:
    try:
        return Graph({"it.onnx": content}, "it", RuntimeOptions(), pooled=True)
    except BadBundle as error:
        raise RhoplanError(_why_not_loaded(onnx.load_from_string(content), str(error.__cause__))) from error


def _why_not_loaded(model: onnx.ModelProto, error: str) -> str:
    if opset(model) > (newest := _newest_opset()):
        return (
            f"it uses ONNX opset {opset(model)}, and this onnxruntime runs none after {newest}: export it for "
            f"an older one, as with torch's opset_version={_SAFE_OPSET}"
        )
    if missing := re.search(r"Could not find an implementation for (\w+)", error):
        return (
            f"onnxruntime has no {missing[1]} for the type that it is given. If that is float64, export the graph in "
            "float32, as with module.float()"
        )
    return f"it does not load: {error[:400]}"


def _newest_opset() -> int:
    """onnxruntime does not say."""
    for version in range(onnx.defs.onnx_opset_version(), _SAFE_OPSET, -1):
        text = f'<ir_version: 10, opset_import: ["" : {version}]> g (float[1] a) => (float[1] b) {{ b = Neg(a) }}'
        with suppress(BadBundle):
            Graph({"it.onnx": onnx.parser.parse_model(text).SerializeToString()}, "it", RuntimeOptions())
            return version
    return _SAFE_OPSET


def run(graph: Graph, *inputs: Floats, advice: str = "") -> Floats:
    """A batch gets longer than one row, since a graph within the limit on a row's time may need that."""
    limit_s = MAX_CALL_S if len(inputs[0]) == 1 else 3 * MAX_CALL_S
    with plain_errors(f"it fails on a batch of {len(inputs[0])}{advice}"):
        try:
            return graph.within(limit_s, *inputs)
        except TimeoutError:
            raise RhoplanError(f"one call of it did not end within {limit_s:g} s: is a Loop in it endless?") from None


@contextmanager
def plain_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):  # Its errors share no base class.
            raise
        if TRIP_LIMIT in str(error):
            raise RhoplanError(
                f"a Loop in the graph had not ended after {MAX_TRIPS:,} trips: give it a fixed number of them"
            ) from error
        raise RhoplanError(f"{failure}: {str(error)[:400]}") from error
