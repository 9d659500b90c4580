"""A real server with a key, whose models' names, features and labels are all markup, and a real browser."""

import shutil
from dataclasses import dataclass, field
from subprocess import Popen

import numpy as np
import onnx
import pytest

from plants import imported, linear_graph
from rhoplan.bundle.calibration import Calibration, Choice, Planner, Row
from rhoplan.bundle.flow_model import Feature
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.server.child import child_server
from rhoplan_client import Client
from rhoplan_zoo import BUNDLES

# A folder's name cannot hold a slash, so the tag is left open. The rest would break a parser of /metrics or a URL.
MARKUP = "<script>alert(1)<\\script>\"},'><img src=x onerror=alert(1)> &#$(id)"
KEY = "open-sesame"

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@dataclass
class Site:
    url: str
    client: Client
    process: Popen
    key: str = KEY
    markup: str = MARKUP
    world: str = MARKUP
    flow: str = f"{MARKUP} flow"
    # What the browser did that it should not have.
    faults: list[str] = field(default_factory=list)


def _calibration():
    """Made-up figures, so that the page's arithmetic has known answers.

    `auto` beat `router` on the seeds that chose it, and has the best return of all on its fresh ones, yet keeps least.
    """

    def row(planner, blocks, mean_return, kept, label=MARKUP):
        figures = {"trials": 8, "kept": kept, "kept_at_least": kept - 0.019, "plan_ms": 1.0}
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


def _import_drone(folder, scratch):
    """A point mass that is pushed directly. It has no data, router, reward or second depth."""
    a, b, step = np.eye(5), np.zeros((5, 2)), 0.1
    a[0, 3] = a[1, 4] = b[3, 0] = b[4, 1] = step
    shapes = {"inputs": "float[rows, 5] s, float[rows, 2] u", "outputs": "float[rows, 5] next"}
    graph = linear_graph(scratch / "drone.onnx", a, b, np.zeros(5), **shapes)
    names = {"observation": "x,z,pitch,vx,vz", "action": "fx,fz"}
    imported(folder, graph, **names, action_low=-8, action_high=8, period=step, horizon=12)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=path, args=_FLAGS)


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    models, cartpole = tmp_path_factory.mktemp("models"), read_bundle(BUNDLES / "cartpole-swingup")
    _write(models / Site.world, cartpole, calibration=_calibration())
    _write(models / "uncalibrated", cartpole, calibration=None, twins=())
    _write(models / "useless", cartpole, calibration=_calibration().model_copy(update={"controls": False}))
    _write(models / "tracker", cartpole, calibration=_calibration_on_goals())
    (models / f"{MARKUP} damaged").mkdir()
    _import_drone(models / "mass", tmp_path_factory.mktemp("graphs"))
    _write_three_feature_flow(models / Site.flow)
    with (
        child_server(models, ["--no-zoo", "--default-model", "uncalibrated"], {"RHOPLAN_API_KEY": KEY}) as server,
        Client(server.url, api_key=KEY) as client,
    ):
        yield Site(server.url, client, server.process)


@pytest.fixture(scope="module")
def open_page(browser, site):
    def watch(holds, fault):
        if not holds:
            site.faults.append(fault)

    def opened(path="/", url=site.url, key=KEY, **options):
        """Nothing outside the server can be reached. With `key`, the page's form is filled in."""
        page = browser.new_page(**options)
        page.route(lambda address: not address.startswith(f"{url}/"), lambda route: route.abort())
        page.on("pageerror", lambda error: site.faults.append(str(error)))
        page.on("dialog", lambda dialog: (site.faults.append("a script ran"), dialog.dismiss()))
        page.on("console", lambda message: watch("Content Security Policy" not in message.text, message.text))
        page.on("request", lambda request: watch(request.url.startswith(f"{url}/"), f"fetched {request.url}"))
        page.goto(url + path)
        if key:
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Connect").click()
        return page

    return opened


@pytest.fixture(autouse=True)
def nothing_goes_wrong_in_the_browser(site):
    yield
    faults, site.faults[:] = list(site.faults), []
    assert not faults
