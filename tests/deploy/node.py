"""Runs Pods as processes, in a kubelet's place.

Each pod has a network namespace on a bridge that leads nowhere else. Each container has a read-only
root with the program, its libraries and its volumes, and gets only what its specification says.
"""

import base64
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.control_plane import TIMEOUT_SECONDS, TOOLS, wait_for
from tests.end_to_end.conftest import ROOT

IS_ROOT = os.geteuid() == 0  # otherwise a user namespace serves, which has only one user
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def hold_namespaces(*words):
    """A process that does nothing, and ends with its input."""
    words = [*words, "sh", "-c", "echo && exec cat"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    holder = subprocess.Popen(words, text=True, **pipes)
    if not holder.stdout.readline():
        raise PermissionError(holder.communicate()[1])
    return holder


def enter(holder):
    user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
    return ["nsenter", f"--target={holder.pid}", "--net", "--uts", *user]


def ip(holder, *lines):
    words = [*enter(holder), shutil.which("ip", path=PATH), "-batch", "-"]
    subprocess.run(words, input="\n".join(lines) + "\n", text=True, check=True)


def expand(word, variables):
    """$(NAME) is a variable if there is one, and $$ is $."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), word
    )


class Node:
    def __init__(self, folder, program, namespace):
        if not shutil.which("ip", path=PATH):
            pytest.skip("the pods' network needs `ip`, from iproute2")
        try:
            user = [] if IS_ROOT else ["--map-root-user"]
            self.holder = hold_namespaces("unshare", "--net", "--uts", *user)
        except PermissionError as refusal:
            pytest.skip(f"this user may not make a network namespace: {refusal}")
        ip(self.holder, "link add name pods up type bridge", "address add 10.244.0.1/24 dev pods")
        self.folder, self.program, self.namespace = folder, Path(program).resolve(), namespace
        listed = subprocess.check_output(["ldd", self.program], text=True)
        libraries = [Path(each) for each in re.findall(r"(/\S+) \(0x", listed)]
        self.libraries = {each.parent for path in libraries for each in (path, path.resolve())}
        self.numbers = itertools.count(2)
        self.pods, self.holders = [], [self.holder]
        (folder / "etc").mkdir(parents=True)
        (folder / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")

    def claim(self, name):
        return self.folder / "claims" / name

    def publish(self):
        """Names pods as the headless Services would for one that is not ready."""
        lines = ["127.0.0.1 localhost"]
        for service, pod in itertools.product(self.namespace.all("services"), self.pods):
            name, spec = service["metadata"]["name"], service["spec"]
            is_selected = spec["selector"].items() <= pod.metadata["labels"].items()
            is_named = spec["publishNotReadyAddresses"] and pod.spec.get("subdomain") == name
            if is_selected and is_named:
                lines.append(
                    f"{pod.address} {pod.spec['hostname']}.{name}.{self.namespace.name}.svc"
                )
        (self.folder / "etc/next").write_text("\n".join(lines) + "\n")
        (self.folder / "etc/next").replace(self.folder / "etc/hosts")

    def grpcurl(self, *words):
        """Its output, from the node's side of the bridge."""
        words = [*enter(self.holder), TOOLS / "grpcurl", *words]
        done = subprocess.run(words, env={"PATH": PATH}, text=True, capture_output=True)
        return done.stdout + done.stderr

    def close(self):
        for pod in list(self.pods):
            pod.vanish()
        for holder in self.holders:
            holder.communicate()


class Pod:
    """Starts at once, with an address that no pod has had."""

    def __init__(self, node, definition):
        self.node, self.definition = node, definition
        self.metadata, self.spec = definition["metadata"], definition["spec"]
        number = next(node.numbers)
        self.address, self.folder = f"10.244.0.{number}", node.folder / f"pod{number}"
        self.holder = hold_namespaces(*enter(node.holder), "unshare", "--net", "--uts")
        node.holders.append(self.holder)
        pair = f"type veth peer name eth0 netns {self.holder.pid}"
        ip(node.holder, f"link add name pod{number} up master pods {pair}")
        ip(
            self.holder,
            "link set lo up",
            "link set eth0 up",
            f"address add {self.address}/24 dev eth0",
        )
        self.processes = {}
        node.pods.append(self)
        node.publish()
        self.volumes = {each["name"]: self._make_volume(each) for each in self.spec["volumes"]}
        all_containers = self.spec.get("initContainers", []) + self.spec["containers"]
        self.containers = {each["name"]: each for each in all_containers}
        for name, container in self.containers.items():
            with open(self.folder / f"{name}.log", "w") as log:
                words = self._command(container, container["args"])
                self.processes[name] = subprocess.Popen(
                    words, env=self._variables(container), stdout=log, stderr=log
                )

    def _give(self, path, mode):
        path.chmod(mode)
        if IS_ROOT:
            os.chown(path, 0, self.spec["securityContext"].get("fsGroup", 0))

    def _project(self, source):
        """A Secret's or a ConfigMap's bytes, by path."""
        is_secret = "secret" in source
        choice = source["secret" if is_secret else "configMap"]
        found = self.node.namespace.ask(
            "GET", f"{'secrets' if is_secret else 'configmaps'}/{choice['name']}"
        )
        data = found["data" if is_secret else "binaryData"]
        return {item["path"]: base64.b64decode(data[item["key"]]) for item in choice["items"]}

    def _make_volume(self, volume):
        claim = volume.get("persistentVolumeClaim")
        folder = self.node.claim(claim["claimName"]) if claim else self.folder / volume["name"]
        folder.mkdir(parents=True, exist_ok=True)
        self._give(folder, 0o2770)
        if files := volume.get("projected") or volume.get("configMap"):
            (folder / "..data").mkdir()
            for source in files.get("sources", [volume]):
                for path, content in self._project(source).items():
                    (folder / "..data" / path).write_bytes(content)
                    self._give(folder / "..data" / path, files["defaultMode"])
                    (folder / path).symlink_to(f"..data/{path}")
        return folder

    def _look_up(self, container, source):
        if "resourceFieldRef" in source:
            kind, resource = source["resourceFieldRef"]["resource"].split(".")
            size = container["resources"][kind][resource]
            return str(int(size[:-2]) << {"Mi": 20, "Gi": 30}[size[-2:]])
        path = source["fieldRef"]["fieldPath"]
        if path == "status.podIP":
            return self.address
        section, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
        return self.metadata[section][key]

    def _variables(self, container):
        variables = {"PATH": f"/program:{PATH}"}
        for each in container["env"]:
            source = each.get("valueFrom")
            variables[each["name"]] = (
                self._look_up(container, source) if source else expand(each["value"], variables)
            )
        return variables

    def _command(self, container, arguments):
        root = self.folder / f"{container['name']}.root"
        mounts = [(f"/{each}", f"/{each}", False) for each in ("dev", "proc", "sys")]
        mounts += [
            (self.volumes[each["name"]], each["mountPath"], each.get("readOnly"))
            for each in container["volumeMounts"]
        ]
        mounts += [(each, each, False) for each in sorted(self.node.libraries)]
        mounts += [
            (self.node.program.parent, "/program", False),
            (self.node.folder / "etc", "/etc", False),
        ]
        root.mkdir(exist_ok=True)
        steps = [["mount", "--bind", root, root]]
        for source, target, is_read_only in mounts:
            how = "--options=bind,ro" if is_read_only else "--rbind"
            steps += [["mkdir", "-p", f"{root}{target}"], ["mount", how, source, f"{root}{target}"]]
        steps.append(["mount", "--options=remount,bind,ro", root])
        context, variables = self.spec["securityContext"], self._variables(container)
        user = [f"--setuid={context['runAsUser']}", f"--setgid={context['runAsGroup']}"]
        place = [f"--root={root}", f"--wd={container.get('workingDir', '/')}"]
        words = [expand(each, variables) for each in container["command"] + arguments]
        steps.append(["exec", "unshare", *place, *(user if IS_ROOT else []), *words])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return [*enter(self.holder), "unshare", "--mount", "sh", "-c", script]

    def execute(self, name, *arguments):
        """Runs the container's command with other arguments, and returns its output."""
        container = self.containers[name]
        words = self._command(container, list(arguments))
        return subprocess.check_output(words, env=self._variables(container), text=True)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def check_running(self):
        for name, process in self.processes.items():
            assert process.poll() is None, self.log(name)

    def probe(self, kind):
        """What the service's "liveness" or "readiness" probe gets."""
        self.check_running()
        probe = self.containers["service"][f"{kind}Probe"]["grpc"]
        return self.node.grpcurl(
            "-plaintext", "-import-path", ROOT / "proto", "-proto", "grpc/health/v1/health.proto",
            "-d", json.dumps({"service": probe["service"]}),
            f"{self.address}:{probe['port']}", "grpc.health.v1.Health/Check",
        )  # fmt: skip

    def scrape(self, name):
        """The lines of a container's metrics."""
        ports = {each["name"]: each["containerPort"] for each in self.containers[name]["ports"]}
        url = f"http://{self.address}:{ports[f'{name}-metrics']}/metrics"
        fetch = f"import urllib.request as u; print(u.urlopen({url!r}).read().decode())"
        words = [*enter(self.node.holder), sys.executable, "-c", fetch]
        return subprocess.check_output(words, env={"PATH": PATH}, text=True).splitlines()

    def await_probe(self, kind):
        wait_for(lambda: '"SERVING"' in self.probe(kind))

    def finish(self, status=0):
        """Waits for the main container to end with this status, and then ends a sidecar."""
        main, *sidecars = reversed(self.processes)
        assert self.processes[main].wait(TIMEOUT_SECONDS) == status, self.log(main)
        for name in sidecars:
            self.processes[name].terminate()
            self.processes[name].wait(TIMEOUT_SECONDS)
        self.vanish()

    def evict(self, status):
        self.processes[self.spec["containers"][0]["name"]].terminate()
        self.finish(status)

    def vanish(self):
        """Its old address refuses connections, which spares callers a timeout of 20 seconds."""
        for process in self.processes.values():
            process.kill()
            process.wait()
        self.node.pods.remove(self)
        self.node.publish()

    def successor(self):
        return Pod(self.node, self.definition)
