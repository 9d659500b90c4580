"""A real server with a key, whose models' names, features and labels are all markup, and a real browser."""

import shutil
from dataclasses import dataclass, field

import onnx
import pytest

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
    key: str = KEY
    markup: str = MARKUP
    world: str = MARKUP
    flow: str = f"{MARKUP} flow"
    # What the browser did that it should not have.
    faults: list[str] = field(default_factory=list)


def _calibration():
    """Made-up figures, so that the page's arithmetic has known answers."""

    def row(planner, blocks, mean_return):
        figures = {"trials": 8, "kept": 0.97, "kept_at_least": 0.951, "plan_ms": 1.0}
        label, shares = (planner.label, {2: 0.5, 12: 0.5}) if planner else (MARKUP, {})
        return Row(label=label, planner=planner, blocks=blocks, mean_return=mean_return, exit_shares=shares, **figures)

    routed, cheap = Planner(depth="routed", threshold=0.5), Planner(depth=2, candidates=16, iterations=1)
    return Calibration(
        mode="closed_loop",
        env=None,
        controls=True,
        prior_suffices=False,
        shallow_suffices=None,
        auto=Choice(planner=cheap, target=0.95, qualified=True, reason="", check=row(cheap, 100, 777)),
        router=Choice(planner=routed, target=0.9, qualified=True, reason=""),
        rows=(row(None, 0, 30), row(cheap, 100, 780), row(routed, 4000, 790), row(Planner(depth=12), 10_000, 800)),
        notes=(MARKUP,),
    )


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
    _write_three_feature_flow(models / Site.flow)
    with (
        child_server(models, ["--no-zoo"], {"RHOPLAN_API_KEY": KEY}) as server,
        Client(server.url, api_key=KEY) as client,
    ):
        yield Site(server.url, client)


@pytest.fixture(scope="module")
def open_page(browser, site):
    def watch(holds, fault):
        if not holds:
            site.faults.append(fault)

    def opened(**options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: site.faults.append(str(error)))
        page.on("dialog", lambda dialog: (site.faults.append("a script ran"), dialog.dismiss()))
        page.on("console", lambda message: watch("Content Security Policy" not in message.text, message.text))
        page.on("request", lambda request: watch(request.url.startswith(f"{site.url}/"), f"fetched {request.url}"))
        page.goto(site.url)
        return page

    return opened
