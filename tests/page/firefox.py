"""Debian's Firefox, driven by WebDriver BiDi. Playwright needs commands that its ESR release lacks."""

import json
import re
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from page.screens import LAPTOP
from servers import until

# With no names resolved, its updates and telemetry reach nothing. An address on loopback needs no name.
_PREFERENCES = 'user_pref("network.dns.disabled", true);\nuser_pref("network.proxy.type", 0);\n'
_ENTER = "\ue007"


class Tab:
    def __init__(self, socket):
        self._socket, self.errors = socket, []
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.getTree")["contexts"][0]["context"]
        self._call("session.subscribe", events=["log.entryAdded"])

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": 0, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self._call("browsingContext.setViewport", context=self._context, viewport=LAPTOP)
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def _evaluate(self, script):
        found = self._call("script.evaluate", expression=script, target={"context": self._context}, awaitPromise=False)
        assert found["type"] == "success", found
        return found["result"]

    def read(self, selector, attribute="textContent"):
        """Of each element that matches."""
        script = f"[...document.querySelectorAll({json.dumps(selector)})].map(node => node.{attribute})"
        return [each.get("value") for each in self._evaluate(script)["value"]]

    def _act(self, kind, actions):
        self._call(
            "input.performActions", context=self._context, actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def drag(self, selector, right=0, down=0):
        """By so many pixels. By none, it is a click."""
        until(lambda: self.read(selector))
        element = self._evaluate(f"document.querySelector({json.dumps(selector)})")
        start = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": element}}
        move = {"type": "pointerMove", "x": right, "y": down, "origin": "pointer"}
        self._act("pointer", [start, {"type": "pointerDown", "button": 0}, move, {"type": "pointerUp", "button": 0}])

    def enter(self, selector, text):
        """Type it, and press Enter."""
        self.drag(selector)
        self._act("key", [{"type": kind, "value": key} for key in text + _ENTER for kind in ("keyDown", "keyUp")])


@contextmanager
def firefox(path, profile):
    (profile / "user.js").write_text(_PREFERENCES)
    log = profile / "output.log"
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            address = until(lambda: re.search(r"BiDi listening on (ws://127\.0\.0\.1:\d+)\n", log.read_text()))[1]
            with connect(f"{address}/session", proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
