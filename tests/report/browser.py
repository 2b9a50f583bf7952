"""Headless Chromium, driven over its debugging pipe, with no way to reach a network."""

import base64
import json
import subprocess
from contextlib import contextmanager
from itertools import count

FLAGS = [
    *"--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run --no-proxy-server".split(),
    *"--disable-background-networking --disable-component-update --remote-debugging-pipe".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1240,900",
]
_TROUBLE = "Runtime.exceptionThrown Runtime.consoleAPICalled Log.entryAdded Page.javascriptDialogOpening"


class Browser:
    def __init__(self, process):
        self._process, self._ids, self._unread, self._session = process, count(1), b"", {}
        self._events = []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self._call(f"{domain}.enable")

    def open(self, path):
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._receive()
        self.settle()

    def settle(self):
        """Wait until the page has answered a change of size, which takes it a frame."""
        for _ in range(2):
            self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def emulate(self, width=1240, *, touch=False, theme="light"):
        screen = {
            "width": width,
            "screenWidth": width,
            "screenHeight": 844,
            "height": 844,
            "deviceScaleFactor": 1,
            "mobile": touch,
        }
        self._call("Emulation.setDeviceMetricsOverride", **screen)
        self._call("Emulation.setTouchEmulationEnabled", enabled=touch)
        self._call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])
        self.settle()

    def print_a4(self):
        pdf = self._call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)
        return base64.b64decode(pdf["data"])

    def while_printing(self, script):
        """Print to A4, and return what the script gave while the page was laid out for that."""
        watch = f"event => {{ if (event.matches) window.printed = {script} }}"
        self.evaluate(f"(window.paper = matchMedia('print')).onchange = {watch}; null")
        self.print_a4()
        return self.evaluate("printed")

    def swipe_up(self, x, y):
        for kind, distance in (("touchStart", 0), *(("touchMove", 30 * n) for n in range(1, 5))):
            self._call(
                "Input.dispatchTouchEvent",
                type=kind,
                touchPoints=[{"x": x + distance / 4, "y": y - distance}],
            )
        self._call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.settle()

    def point_at(self, x, y):
        self._call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        self.settle()

    def evaluate(self, script):
        reply = self._call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(node => node.textContent)")

    @property
    def requests(self):
        urls = (event["request"]["url"] for event in self._seen("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    @property
    def trouble(self):
        """Whatever reached the console, and any dialog."""
        return self._seen(*_TROUBLE.split())

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        return message["id"]

    def _call(self, method, **params):
        number = self._send(method, **params)
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            data = self._process.stdout.read(2**16)
            assert data, "Chromium has gone"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(message := json.loads(text))
        if message.get("method") == "Page.javascriptDialogOpening":  # it would block the page
            self._send("Page.handleJavaScriptDialog", accept=False)
        return message


@contextmanager
def chromium(program, profile):
    # Chromium takes commands on descriptor 3 and answers on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command = [*shell, program, *FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
