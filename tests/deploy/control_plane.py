"""A real etcd, kube-apiserver and the controllers of Jobs and StatefulSets, on loopback."""

import json
import os
import secrets
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack

from tests.end_to_end.conftest import ROOT

TOOLS = ROOT / ".env/c/bin"
TIMEOUT_SECONDS = 180
GROUPS = {
    "jobs": "apis/batch/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
}


def wait_for(find):
    """The first result that is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class ControlPlane:
    def __init__(self, folder):
        self.folder = folder
        self.token = secrets.token_hex()
        self.processes = []

    def start(self):
        clients, peers, port = free_ports(3)
        store, self.url = f"http://127.0.0.1:{clients}", f"https://127.0.0.1:{port}"
        self._spawn(
            "etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=10",
            "--election-timeout=100", f"--listen-peer-urls=http://127.0.0.1:{peers}",
            f"--listen-client-urls={store}", f"--advertise-client-urls={store}",
        )  # fmt: skip
        self._write_credentials()
        self._spawn(
            "kube-apiserver", f"--etcd-servers={store}", f"--secure-port={port}",
            "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=server.pem", "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv", "--service-account-issuer=test",
            "--service-account-key-file=server.pem",
            "--service-account-signing-key-file=server.key",
        )  # fmt: skip
        wait_for(self._is_ready)
        self._spawn(
            "kube-controller-manager", "--kubeconfig=config.json", "--secure-port=0",
            "--leader-elect=false", "--controllers=job-controller,statefulset-controller",
        )  # fmt: skip

    def _spawn(self, *words):
        with open(self.folder / f"{words[0]}.log", "w") as log:
            self.processes.append(subprocess.Popen(words, cwd=self.folder, stdout=log, stderr=log))

    def _write_credentials(self):
        line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        line += "-keyout server.key -out server.pem -addext subjectAltName=IP:127.0.0.1"
        words = [TOOLS / "openssl", *line.split()]
        subprocess.run(words, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,0,system:masters\n")
        authority = str(self.folder / "server.pem")
        server = {"server": self.url, "certificate-authority": authority}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "config.json").write_text(json.dumps(config))
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority)),
        )

    def _is_ready(self):
        for each in self.processes:
            assert each.poll() is None, (self.folder / f"{each.args[0]}.log").read_text()[-2000:]
        try:
            return self.call("GET", "readyz")[0] == 200
        except OSError:
            return False

    def call(self, method, path, body=None):
        """The status and the text of the answer."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/{path}", data, headers, method=method)
        try:
            with self.opener.open(request, timeout=TIMEOUT_SECONDS) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def close(self):
        while self.processes:
            with self.processes.pop() as process:
                process.kill()


def helm(folder, *words, **values):
    """Runs Helm in the checkout, with these values. Its cluster is the folder's, or none."""
    variables = {"HOME": str(folder), "KUBECONFIG": str(folder / "config.json")}
    return subprocess.run(
        ["helm", *words, *(["--values", "-"] if values else [])], cwd=ROOT,
        input=json.dumps(values), text=True, capture_output=True, timeout=TIMEOUT_SECONDS,
        env={"PATH": os.environ["PATH"], **variables},
    )  # fmt: skip


class Namespace:
    """A new one, in which the restricted Pod Security level is enforced."""

    def __init__(self, plane):
        self.plane, self.name = plane, f"test-{secrets.token_hex(4)}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": self.name, "labels": labels}
        assert plane.call("POST", "api/v1/namespaces", {"metadata": metadata})[0] == 201
        self.ask("POST", "serviceaccounts", {"metadata": {"name": "default"}})

    def call(self, method, path, body=None):
        group = GROUPS.get(path.split("/")[0], "api/v1")
        return self.plane.call(method, f"{group}/namespaces/{self.name}/{path}", body)

    def ask(self, method, path, body=None):
        status, text = self.call(method, path, body)
        assert status < 300, text
        return json.loads(text)

    def all(self, kind):
        return self.ask("GET", kind)["items"]

    def install(self, release, *words, **values):
        """Installs or upgrades, with no warning from the server."""
        words = ["upgrade", "--install", "--namespace", self.name, *words, release, "./deploy"]
        done = helm(self.plane.folder, *words, **values)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr

    def await_pods(self, count, **labels):
        """Those that the controllers have made, by name."""

        def find():
            pods = [
                p for p in self.all("pods") if labels.items() <= p["metadata"]["labels"].items()
            ]
            return len(pods) == count and pods

        return wait_for(find)

    def await_workers(self):
        """The Job, of which there must be one, and its pods."""
        (job,) = self.all("jobs")
        return job, self.await_pods(
            job["spec"]["completions"], **job["spec"]["selector"]["matchLabels"]
        )
