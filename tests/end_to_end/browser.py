"""Headless Chromium, driven with its DevTools protocol over a pair of pipes."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess

TIMEOUT_SECONDS = 120
FLAGS = [
    "--headless",
    "--no-sandbox",  # which root and most containers cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--no-first-run",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
]
COMPLAINTS = {
    "Log.entryAdded",
    "Runtime.consoleAPICalled",
    "Runtime.exceptionThrown",
    "Page.javascriptDialogOpening",
}


class Browser:
    def __init__(self, program, folder):
        # It reads calls from descriptor 3, and answers on 4.
        script = 'exec "$@" 3<&0 4>&1 </dev/null >&2'
        self.process = subprocess.Popen(
            ["sh", "-c", script, "sh", program, *FLAGS, f"--user-data-dir={folder}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "HOME": str(folder)},
            bufsize=0,
            start_new_session=True,
        )
        self.numbers, self.unread, self.events, self.session = itertools.count(1), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0], "timed out"
            more = self.process.stdout.read(1 << 20)
            assert more, "the browser has ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        number = next(self.numbers)
        request = {"id": number, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, url, width=1280, height=900, scheme="light"):
        sizes = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **sizes)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not any(each["method"] == "Page.loadEventFired" for each in self.events):
            self._receive()

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map((each) => each.textContent)")

    def point_at(self, x, y):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def screenshot(self):
        """A PNG of the window."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def complaints(self):
        return [each for each in self.events if each["method"] in COMPLAINTS]

    def requests(self):
        sent = (each for each in self.events if each["method"] == "Network.requestWillBeSent")
        urls = (each["params"]["request"]["url"] for each in sent)
        return [url for url in urls if not url.startswith("data:")]

    def close(self):
        with self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
