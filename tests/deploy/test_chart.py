"""What the chart renders, and what it refuses, with no cluster."""

import re
import shlex
import tomllib

import pytest
import yaml

from tests.deploy.control_plane import helm
from tests.end_to_end.conftest import ROOT

CLAIM = {"persistentVolumeClaim": {"claimName": "shared"}}


def render(folder, *words, **values):
    """The objects by kind."""
    done = helm(folder, "template", *(words or ["demo", "./deploy"]), **values)
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout) if each}


def test_the_manuals_commands_render(tmp_path):
    manual = (ROOT / "docs/kubernetes.md").read_text().replace("\\\n", "")
    lines = re.findall(r"^helm install (.*)", manual, re.MULTILINE)
    jobs = [render(tmp_path, *shlex.split(line))["Job"]["spec"] for line in lines]
    assert [job["completions"] for job in jobs] == [2, 4]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert jobs[0]["template"]["spec"]["containers"][0]["image"].endswith(f":{version}")
    volumes = {each.pop("name"): each for each in jobs[1]["template"]["spec"]["volumes"]}
    assert volumes["data"] == {"persistentVolumeClaim": {"claimName": "corpus", "readOnly": True}}


def test_the_operator_gets_the_alerts_and_the_pods_ports(tmp_path):
    monitoring = {"operator": True, "labels": {"release": "1"}}
    made = render(tmp_path, job="steps: 1", monitoring=monitoring, parameters={"mode": "sidecar"})
    alerts = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())
    assert made["PrometheusRule"]["spec"] == alerts
    assert made["PodMonitor"]["metadata"]["labels"]["release"] == "1"
    pod = made["Job"]["spec"]["template"]["spec"]
    ports = {p["name"] for each in pod["initContainers"] + pod["containers"] for p in each["ports"]}
    assert {each["port"] for each in made["PodMonitor"]["spec"]["podMetricsEndpoints"]} < ports


def test_one_claim_for_data_and_output_is_one_volume(tmp_path):
    made = render(tmp_path, job="steps: 1", data={"volume": CLAIM}, output={"volume": CLAIM})
    pod = made["Job"]["spec"]["template"]["spec"]
    (claim,) = (each for each in pod["volumes"] if "persistentVolumeClaim" in each)
    assert claim == {"name": "out", **CLAIM} and "PersistentVolumeClaim" not in made
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    assert mounts["/data"] == mounts["/out"] == "out"


def test_only_a_change_to_the_workers_gives_another_job(tmp_path):
    def name(job="steps: 1", **values):
        return render(tmp_path, job=job, security={"enabled": False}, **values)["Job"]["metadata"]

    assert name() == name(parameters={"replicas": 3}) != name(job="steps: 2")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"job": ""}, "nothing to train"),
        ({"workers": {"gpu": 1}}, "'gpu' not allowed"),
        ({"parameters": {"resources": {"limits": {"memory": "4m"}}}}, "limits/memory"),
        ({"overrides": ["--insecure=true"]}, "overrides/0"),
        ({"data": {"text": "a", "volume": CLAIM}}, "not both"),
    ],
)
def test_wrong_values_are_refused(tmp_path, values, cause):
    done = helm(tmp_path, "template", "demo", "./deploy", **{"job": "steps: 1", **values})
    assert done.returncode == 1 and cause in done.stderr, done.stderr
