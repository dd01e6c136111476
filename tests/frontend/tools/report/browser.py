"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --remote-debugging-pipe""".split()  # noqa: SIM905


@contextmanager
def open_browser(profile):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    # Chromium reads commands from descriptor 3, and answers on 4.
    argv = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", CHROMIUM, *FLAGS, *as_root]
    argv += [f"--user-data-dir={profile}", "about:blank"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, bufsize=0, **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


class Browser:
    def __init__(self, process):
        self._process = process
        self._ids = itertools.count(1)
        self._unread = b""
        self._session = {}
        self._events = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in "Page", "Runtime", "Log", "Network":
            self.send(f"{domain}.enable")
        self.resize(1440, 900)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 60)[0], "Chromium hangs"
            data = self._process.stdout.read(1 << 20)
            assert data, "Chromium has gone"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(message))
        return self._events[-1]

    def send(self, method, **params):
        command = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != command["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def events(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    @property
    def complaints(self):
        """Exceptions, and breaches of the page's security policy."""
        logged = [e for e in self.events("Log.entryAdded") if e["entry"]["level"] == "error"]
        return self.events("Runtime.exceptionThrown") + logged

    def visit(self, path):
        self._events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.events("Page.loadEventFired"):
            self._receive()
        self.settle()

    def reload(self):
        self._events = [event for event in self._events if "Page." not in event.get("method", "")]
        self.send("Page.reload")
        while not self.events("Page.loadEventFired"):
            self._receive()
        self.settle()

    def back(self):
        self.evaluate("new Promise(done => { onpopstate = () => done(); history.back(); })")
        self.settle()

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **metrics)

    def prefer(self, scheme):
        """The page hears of it some frames later."""
        self.evaluate(f"""window.heard = new Promise((done) => {{
            const query = matchMedia("(prefers-color-scheme: {scheme})");
            query.matches ? done() : (query.onchange = () => done());
        }}); null""")
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.send("Emulation.setEmulatedMedia", features=[feature])
        self.evaluate("heard")
        self.settle()

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        answer = self.send("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def settle(self):
        """Wait until the next frame is drawn."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def read(self, selector, property="textContent"):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map(found => found.{property})")

    def point(self, selector, across=0.5, down=0.5):
        box = self.read(selector, "getBoundingClientRect().toJSON()")[0]
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def mouse(self, type, **details):
        self.send("Input.dispatchMouseEvent", type=type, button="left", clickCount=1, **details)

    def click(self, selector, across=0.5, down=0.5):
        point = self.point(selector, across, down)
        self.mouse("mousePressed", **point)
        self.mouse("mouseReleased", **point)
        self.settle()

    def press(self, *keys):
        for key in keys:
            code = {"windowsVirtualKeyCode": 9} if key == "Tab" else {}
            for type in "keyDown", "keyUp":
                self.send("Input.dispatchKeyEvent", type=type, key=key, **code)
        self.settle()

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])
