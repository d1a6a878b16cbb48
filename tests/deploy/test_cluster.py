"""The chart on a real control plane, and its pods as processes. No kubelet takes part."""

import copy
import json
import shutil
from pathlib import Path

import pytest

from tests.deploy.control_plane import ControlPlane, Namespace, helm, wait_for
from tests.deploy.node import Node, Pod
from tests.end_to_end.conftest import TINY_JOB
from tests.end_to_end.ranks import ENDLESS, assert_as_if_undisturbed, last_step

JOB = ["model.width=32", "commit_every=5"]  # wide enough for shared memory
NAME = 'name=$(POD_IP) "it\'s" {{ .x }} $$ #: é'
SERVICES = {"app.kubernetes.io/component": "parameters"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    made = ControlPlane(tmp_path_factory.mktemp("control_plane"))
    try:
        made.start()
        yield made
    finally:
        made.close()


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


class Release:
    """The tiny job on a node, with its `out` as the test's `run`."""

    def __init__(self, weighpoint, namespace):
        self.weighpoint, self.namespace = weighpoint, namespace
        self.node = Node(weighpoint.folder / "node", weighpoint.program, namespace)
        (weighpoint.folder / "run").symlink_to(self.node.claim("demo-out") / "demo")

    def install(self, steps, **parameters):
        """Returns the workers' definitions."""
        text = f"--set-file=data.text={self.weighpoint.folder}/text.txt"
        values = {"job": TINY_JOB, "overrides": [*JOB, NAME, steps], "workers": {"gpus": 0}}
        parameters |= {"resources": {"limits": {"memory": "512Mi"}}, "options": ["--threads=1"]}
        self.namespace.install("demo", text, parameters=parameters, **values)
        return self.namespace.await_workers()[1]

    def start(self, definitions):
        return [Pod(self.node, each) for each in definitions]

    def await_steps(self, count=10):
        goal = last_step(self.weighpoint) + count

        def is_there():
            for pod in self.node.pods:
                pod.check_running()
            return last_step(self.weighpoint) >= goal

        wait_for(is_there)

    def upgrade_to_an_end(self, workers, **parameters):
        """Only another Job can have other `steps`. Returns its pods, once they are done."""
        for pod in workers:
            pod.processes["worker"].terminate()
        for pod in workers:
            pod.finish(status=75)
        steps = f"steps={last_step(self.weighpoint) + 30}"
        workers = self.start(self.install(steps, **parameters))
        for pod in workers:
            pod.finish()
        assert_as_if_undisturbed(self.weighpoint, *JOB)
        return workers


@pytest.fixture
def release(weighpoint, namespace):
    made = Release(weighpoint, namespace)
    yield made
    made.node.close()


def components(pod):
    return json.loads(pod.execute("service", "status", "--json", "127.0.0.1:7070"))[0]["components"]


def test_a_job_survives_the_loss_of_workers_and_of_a_volume(release, namespace):
    definitions = release.install(ENDLESS, shards=2)
    services = release.start(namespace.await_pods(4, **SERVICES))
    workers = release.start(definitions)
    for pod in services:
        pod.await_probe("readiness")
    release.await_steps()
    leader, replica = services[:2]
    assert "Unauthenticated" in release.node.grpcurl("-insecure", f"{leader.address}:7070", "list")
    assert f"weighpoint_service_memory_budget_bytes {192 << 20}" in leader.scrape("service")
    assert any(line.startswith("weighpoint_worker_step ") for line in workers[1].scrape("worker"))

    workers[0].evict(status=75)
    workers[0] = workers[0].successor()
    release.await_steps()
    workers[1].vanish()
    workers[1] = workers[1].successor()
    release.await_steps()

    job = NAME.removeprefix("name=")
    wait_for(lambda: [each["version"] > 0 for each in components(replica)] == [True, True])
    assert {each["name"] for each in components(replica)} == {f"{job}/stage0", f"{job}/embedding"}
    leader.vanish()
    replica.vanish()
    shutil.rmtree(leader.volumes["store"])
    leader = leader.successor()
    wait_for(lambda: "waits for what its replicas have" in leader.log("service"))
    assert '"SERVING"' in leader.probe("liveness") and "NOT_SERVING" in leader.probe("readiness")
    replica = replica.successor()
    for pod in (leader, replica):
        pod.await_probe("readiness")
    release.await_steps()

    # The services keep the credentials that they began with, so the upgrade must keep them too.
    done = release.upgrade_to_an_end(workers, shards=2)
    done[0].successor().finish()

    jobs = [each["metadata"]["uid"] for each in namespace.all("jobs")]
    namespace.install("demo", "--reuse-values", viewer={"enabled": True})
    assert [each["metadata"]["uid"] for each in namespace.all("jobs")] == jobs
    (viewer,) = release.start(namespace.await_pods(1, **{"app.kubernetes.io/component": "viewer"}))
    end = last_step(release.weighpoint)
    shown = [f"/out/demo: step {end}/{end} ", f":7070: 2 components, version {end}"]
    wait_for(lambda: viewer.check_running() or all(each in viewer.log("viewer") for each in shown))
    assert viewer.execute("viewer", "report", "/out/demo", "--out", "-").endswith("</html>\n")


def test_an_upgrade_reaches_a_first_pod_that_cannot_start(release, namespace):
    def await_pod(number, option):
        def find():
            pods = {each["metadata"]["name"]: each for each in namespace.all("pods")}
            pod = pods.get(f"demo-shard-0-{number}")
            return pod and option in pod["spec"]["containers"][0]["args"] and pod

        return wait_for(find)

    namespace.install("demo", job=TINY_JOB, parameters={"options": ["--thread=1"]})
    await_pod(0, "--thread=1")
    namespace.install("demo", job=TINY_JOB, parameters={"options": ["--threads=1"]})
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for number in (1, 0):  # the controller goes on to the next when one is ready
        Pod(release.node, await_pod(number, "--threads=1")).await_probe("readiness")
        namespace.ask("PATCH", f"pods/demo-shard-0-{number}/status", {"status": ready})


def test_a_release_that_is_installed_again_has_the_same_credentials(namespace):
    def install():
        namespace.install("demo", job=TINY_JOB)
        return [namespace.ask("GET", f"secrets/demo-{each}")["data"] for each in ("tls", "token")]

    first = install()
    helm(namespace.plane.folder, "uninstall", "demo", "--namespace", namespace.name)
    assert not namespace.all("services") and install() == first


def test_a_sidecar_shares_memory_and_outlasts_the_export(release):
    workers = release.start(release.install(ENDLESS, mode="sidecar"))
    release.await_steps()
    for pod in workers:
        assert "memfd:weighpoint" in Path(f"/proc/{pod.processes['service'].pid}/maps").read_text()
    workers[0].evict(status=75)
    workers[0] = workers[0].successor()
    release.await_steps()
    done = release.upgrade_to_an_end(workers, mode="sidecar")
    done[1].successor().finish()  # with the other's service gone


def test_only_real_errors_count_against_the_job(namespace):
    namespace.install("demo", job=TINY_JOB, workers={"count": 5})
    job, pods = namespace.await_workers()

    def end(pod, code, *conditions):
        """Returns the Job's status once its controller has dealt with that."""
        path = f"pods/{pod['metadata']['name']}"
        worker = {"name": "worker", "state": {"terminated": {"exitCode": code}}}
        status = {"phase": "Failed", "containerStatuses": [worker], "conditions": conditions}
        namespace.ask("PATCH", f"{path}/status", {"status": status})
        wait_for(lambda: not namespace.ask("GET", path)["metadata"].get("finalizers"))
        return namespace.ask("GET", f"jobs/{job['metadata']['name']}")["status"]

    def failures(status):
        return status.get("failed", 0) + len(status["uncountedTerminatedPods"].get("failed", []))

    assert failures(end(pods[0], 1, {"type": "DisruptionTarget", "status": "True"})) == 0
    assert failures(end(pods[1], 75)) == 0
    crashed = end(pods[2], 137)
    assert failures(crashed) == 1 and "conditions" not in crashed
    assert end(pods[3], 1)["conditions"][0]["reason"] == "PodFailurePolicy"


def test_the_restricted_level_admits_all_options_and_refuses_a_control(namespace):
    odd = "no: {{ .x }} \"'\n- #"
    pools = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}
    place = {
        "nodeSelector": {"pool": "true"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "annotations": {"note": odd},
        "labels": {"team": "1", "app.kubernetes.io/component": "ignored"},
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": pools},
        "runtimeClassName": "nvidia",
        "serviceAccountName": "reader",
    }
    runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
    namespace.plane.call("POST", "apis/node.k8s.io/v1/runtimeclasses", runtime)
    namespace.ask("POST", "serviceaccounts", {"metadata": {"name": "reader"}})
    namespace.install(
        "7." + "long-" * 10 + "x",
        job=TINY_JOB,
        image={"tag": "1.10", "pullSecrets": ["123"]},
        data={"volume": {"persistentVolumeClaim": {"claimName": "corpus"}}},
        output={"accessMode": "ReadWriteOnce", "storageClass": "null"},
        workers={"count": 11, "gpus": 2, "env": [{"name": "HOME", "value": odd}], **place},
        parameters={"replicas": 3, "spread": "preferred", **place},
        security={"tlsSecret": "mine", "tlsName": "train.example", "tokenSecret": "mine"},
        networkPolicy={"clients": [{"podSelector": {}}], "scrapers": []},
        podSecurityContext={"runAsUser": 1000680000, "supplementalGroups": [7]},
    )
    worker, service = namespace.await_workers()[1][0], namespace.await_pods(3, **SERVICES)[0]
    assert worker["metadata"]["annotations"]["note"] == odd
    assert worker["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "2"
    assert [each["type"] for each in namespace.all("secrets")] == ["helm.sh/release.v1"]
    assert all(rule["from"] for rule in namespace.all("networkpolicies")[0]["spec"]["ingress"])
    (budget,) = namespace.all("poddisruptionbudgets")
    assert budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"

    for pod in (worker, service):
        spec = pod["spec"]
        assert (spec["runtimeClassName"], spec["serviceAccountName"]) == ("nvidia", "reader")
        assert spec["affinity"]["nodeAffinity"] == place["nodeAffinity"]
        assert spec["securityContext"]["runAsUser"] == 1000680000
        assert pod["metadata"]["labels"]["team"] == "1"
        control = {"metadata": {"name": "control"}, "spec": copy.deepcopy(pod["spec"])}
        assert namespace.call("POST", "pods?dryRun=All", control)[0] == 201
        del control["spec"]["securityContext"]["runAsNonRoot"]
        status, said = namespace.call("POST", "pods?dryRun=All", control)
        assert status == 403 and "restricted" in said
