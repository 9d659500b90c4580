"""Models for the page. Some have names, features and labels that are all markup."""

import numpy as np
import onnx

from plants import imported, linear_graph
from rhoplan.bundle.calibration import Calibration, Choice, Planner, Row
from rhoplan.bundle.check import Check, Response
from rhoplan.bundle.flow_model import Feature
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan_zoo import BUNDLES

# A folder's name cannot hold a slash, so the tag is left open. The rest would break a parser of /metrics or a URL.
MARKUP = "<script>alert(1)<\\script>\"},'><img src=x onerror=alert(1)> &#$(id)"
FLOW = f"{MARKUP} flow"


def _calibration(doubt=0.019):
    """Made-up figures, so that the page's arithmetic has known answers.

    `auto` beat `router` on the seeds that chose it, and has the best return of all on its fresh ones, yet keeps least.
    """

    def row(planner, blocks, mean_return, kept, label=MARKUP):
        figures = {"trials": 8, "kept": kept, "kept_at_least": kept - doubt * (kept < 1), "plan_ms": 1.0}
        label, shares = (planner.label, {2: 0.5, 12: 0.5}) if planner else (label, {})
        return Row(label=label, planner=planner, blocks=blocks, mean_return=mean_return, exit_shares=shares, **figures)

    routed, cheap = Planner(depth="routed", threshold=0.5), Planner(depth=2, candidates=16, iterations=1)
    return Calibration(
        mode="closed_loop",
        env=None,
        controls=True,
        prior_suffices=False,
        shallow_suffices=None,
        auto=Choice(planner=cheap, target=0.95, qualified=True, reason="", check=row(cheap, 100, 900, 0.8)),
        router=Choice(planner=routed, target=0.9, qualified=True, reason=""),
        rows=(
            row(None, 0, 30, 0),
            row(None, 0, 415, 0.5, "prior alone"),
            row(cheap, 100, 790, 0.99),
            row(routed, 4000, 720, 0.9),
            row(Planner(depth=12), 10_000, 800, 1),
        ),
        checks=(row(cheap, 100, 900, 0.8),),
        notes=(MARKUP,),
    )


def _calibration_on_goals():
    """Each planner's error over `full`'s is 1.1 on the seeds that chose it, and 1.2 on fresh ones."""

    def rows(ratio):
        figures = {"error_ratio": ratio, "worst_ratio": 2 * ratio}
        return tuple(row.model_copy(update=figures) for row in _calibration().rows if row.label != "prior alone")

    return _calibration().model_copy(update={"mode": "offline", "rows": rows(1.1), "checks": rows(1.2)})


def _calibration_that_found_nothing():
    """`auto` is left as `full`, and `router` at a threshold that was never run."""

    def unqualified(planner):
        return Choice(planner=planner, target=0.9, qualified=False, reason="nothing quicker was shown to do")

    auto, router = unqualified(Planner(depth=12)), unqualified(Planner(depth="routed", threshold=0))
    return _calibration().model_copy(update={"auto": auto, "router": router, "checks": ()})


def _check(passed):
    def response(column, gain, told):
        return Response(action="force", column=column, steps=(1, 1.5, 1.75), spread=(0.1,) * 3, gain=gain, told=told)

    responses = response(MARKUP, 2, True), response("drift", None, True), response("noise", 5, False)
    words = {"verdict": "It arrives." if passed else "It does not arrive.", "causes": () if passed else (MARKUP,)}
    return Check(passed=passed, trials=12, arrived=11 if passed else 3, stayed=9, responses=responses, **words)


def _write(folder, source, files=None, **changes):
    manifest = source.manifest.model_copy(update=changes)
    write_bundle(folder, seal(folder.name, manifest, {**source.files, **(files or {})}))


def _write_three_feature_flow(folder):
    """moons, with a first feature that it ignores."""
    moons = read_bundle(BUNDLES / "moons")
    encoder = onnx.load(BUNDLES / "moons" / "encoder.onnx")
    graph, inner = encoder.graph, encoder.graph.input[0].name
    for node in graph.node:
        node.input[:] = ["picked" if name == inner else name for name in node.input]
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    graph.initializer.append(onnx.helper.make_tensor("columns", onnx.TensorProto.INT64, [2], [1, 2]))
    graph.node.insert(0, onnx.helper.make_node("Gather", [inner, "columns"], ["picked"], axis=1))
    scaling = moons.manifest.normalisation
    _write(
        folder,
        moons,
        {"encoder.onnx": encoder.SerializeToString()},
        features=(Feature(name=MARKUP, low=0, high=1), *moons.manifest.features),
        normalisation=Normalisation(mean=(0, *scaling.mean), scale=(1, *scaling.scale)),
        labels=(MARKUP, "plain"),
    )


def _import_linear(folder, scratch, a, b, **flags):
    """It has no data, router, reward or second depth."""
    size, inputs = b.shape
    shapes = {"inputs": f"float[rows, {size}] s, float[rows, {inputs}] u", "outputs": f"float[rows, {size}] next"}
    graph = linear_graph(scratch / f"{folder.name}.onnx", a, b, np.zeros(size), **shapes)
    imported(folder, graph, **flags, action_low=-8, action_high=8, period=0.1, horizon=12)


def _import_drones(models, scratch):
    """A point mass that is pushed directly; and the same with a wind along x, and a lift that has three levels."""
    a, b = np.eye(5), np.zeros((5, 3))
    a[0, 3] = a[1, 4] = b[3, 0] = b[4, 1] = b[3, 2] = 0.1
    names = {"observation": "x,z,pitch,vx,vz", "action": "fx,fz"}
    _import_linear(models / "mass", scratch, a, b[:, :2], **names)
    _import_linear(models / "windy", scratch, a, b, **names, disturbance="wind", discrete="fz=-8:0:8")


def _import_attitude(folder, scratch):
    """A quaternion that never turns, and then a height."""
    b = np.array([[0.0], [0], [0], [0], [0.1]])
    _import_linear(folder, scratch, np.eye(5), b, observation="qx,qy,qz,qw,h", action="u", quaternion="qx,qy,qz,qw")


def write_models(models, scratch):
    cartpole = read_bundle(BUNDLES / "cartpole-swingup")
    _write(models / MARKUP, cartpole, calibration=_calibration())
    untried = Choice(
        planner=Planner(depth="routed", threshold=0.7), target=None, qualified=True, reason="the best guess"
    )
    _write(models / "guessed", cartpole, calibration=_calibration().model_copy(update={"router": untried}))
    _write(models / "uncalibrated", cartpole, calibration=None, twins=())
    _write(models / "useless", cartpole, calibration=_calibration().model_copy(update={"controls": False}))
    _write(models / "noisy", cartpole, calibration=_calibration(doubt=0.12), check=_check(passed=True))
    _write(models / "stubborn", cartpole, calibration=_calibration_that_found_nothing())
    _write(models / "tracker", cartpole, calibration=_calibration_on_goals(), check=_check(passed=False))
    (models / f"{MARKUP} damaged").mkdir()
    _import_drones(models, scratch)
    _import_attitude(models / "rigid", scratch)
    _write_three_feature_flow(models / FLOW)
