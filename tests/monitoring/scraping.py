"""Reads a process's metrics, and holds every page against the manual, and promtool."""

import json
import re
import shutil
import socket
import subprocess
import urllib.request

from tests.end_to_end.conftest import ROOT, TIMEOUT_SECONDS
from tests.end_to_end.ranks import await_line

ANY_PORT = "--metrics=127.0.0.1:0"
ROWS = re.findall(
    r"^\| `(weighpoint_\w+)` \| (\w+) \|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE
)
DOCUMENTED = dict(ROWS)
# conda-forge's Prometheus comes without it, and Debian's with it.
HAS_PROMTOOL = shutil.which("promtool") is not None


def promtool(*words, **options):
    result = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def url_of(process):
    return re.search(r"http://\S+/metrics", await_line(process, "metrics are at"))[0]


def fetch(url, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, **options), timeout=TIMEOUT_SECONDS) as answer:
        return answer.read().decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Page:
    def __init__(self, url):
        self.text = fetch(url)
        self.types = dict(re.findall(r"^# TYPE (\S+) (\S+)$", self.text, re.MULTILINE))
        self.samples = []
        for name, labels, value in re.findall(r"^(\w+)(?:{(.*)})? (\S+)$", self.text, re.MULTILINE):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            labels = {key: json.loads(quoted, strict=False) for key, quoted in pairs}
            self.samples.append((name.removeprefix("weighpoint_"), labels, float(value)))

    def all(self, name, **labels):
        return [
            value
            for own_name, own_labels, value in self.samples
            if own_name == name and labels.items() <= own_labels.items()
        ]

    def __call__(self, name, **labels):
        (value,) = self.all(name, **labels)
        return value

    def check(self, *prefixes, but=()):
        """It has only what the manual lists, and all of that whose names begin so."""
        if HAS_PROMTOOL:
            promtool("check", "metrics", input=self.text)
        series = [(name, str(labels)) for name, labels, _ in self.samples]
        assert len(set(series)) == len(series)
        assert self.types.items() <= DOCUMENTED.items()
        starts = tuple(f"weighpoint_{prefix}_" for prefix in prefixes)
        missing = {name for name in DOCUMENTED if name.startswith(starts)} - self.types.keys()
        assert missing == {f"weighpoint_{name}" for name in but}


def await_page(weighpoint, url, condition):
    pages = [None]

    def holds():
        pages[0] = Page(url)
        return condition(pages[0])

    weighpoint.wait_until(holds)
    return pages[0]
