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


def pod_of(owner):
    return owner["spec"]["template"]["spec"]


def test_the_manuals_commands_render(tmp_path):
    manual = "".join((ROOT / page).read_text() for page in ("docs/kubernetes.md", "README.md"))
    lines = re.findall(r"^helm install (.*)", manual.replace("\\\n", ""), re.MULTILINE)
    jobs = [render(tmp_path, *shlex.split(line, comments=True))["Job"]["spec"] for line in lines]
    assert [job["completions"] for job in jobs] == [2, 4, 2]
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
    pod = pod_of(made["Job"])
    ports = {p["name"] for each in pod["initContainers"] + pod["containers"] for p in each["ports"]}
    assert {each["port"] for each in made["PodMonitor"]["spec"]["podMetricsEndpoints"]} < ports


@pytest.mark.parametrize(("name", "output"), [("shared", {"volume": CLAIM}), ("demo-out", {})])
def test_one_claim_for_data_and_output_is_one_volume(tmp_path, name, output):
    data = {"volume": {"persistentVolumeClaim": {"claimName": name, "readOnly": True}}}
    made = render(tmp_path, job="steps: 1", data=data, output=output)
    pod = pod_of(made["Job"])
    (claim,) = (each for each in pod["volumes"] if "persistentVolumeClaim" in each)
    assert claim == {"name": "out", "persistentVolumeClaim": {"claimName": name}}
    assert ("PersistentVolumeClaim" in made) == (not output)
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    assert mounts["/data"] == mounts["/out"] == "out"


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ({"repository": "host:5000/a", "tag": "v2"}, "host:5000/a:v2"),
        ({"repository": "host:5000/a:v2"}, "host:5000/a:v2"),
        ({"repository": "a@sha256:0f"}, "a@sha256:0f"),
        ({"repository": "a", "tag": "sha256:0f"}, "a@sha256:0f"),
    ],
)
def test_an_image_may_have_its_tag_or_digest(tmp_path, image, name):
    made = render(tmp_path, job="steps: 1", image=image, security={"enabled": False})
    assert pod_of(made["Job"])["containers"][0]["image"] == name


@pytest.mark.parametrize(("worker", "service"), [(0, 1), (1, 0)])
def test_only_containers_with_a_gpu_of_their_own_see_one(tmp_path, worker, service):
    parameters = {"resources": {"limits": {"nvidia.com/gpu": 1} if service else {}}}
    made = render(tmp_path, job="steps: 1", workers={"gpus": worker}, parameters=parameters)
    for kind, gpus in (("Job", worker), ("StatefulSet", service)):
        variables = pod_of(made[kind])["containers"][0]["env"]
        assert ({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in variables) == (not gpus)


def test_the_user_may_be_left_to_the_cluster(tmp_path):
    context = pod_of(render(tmp_path, job="steps: 1", podSecurityContext=None)["Job"])
    assert set(context["securityContext"]).isdisjoint(["runAsUser", "runAsGroup", "fsGroup"])


def test_prose_with_commas_is_no_table(tmp_path):
    render(tmp_path, data={"text": "Friends, Romans, countrymen,\nlend me your ears;\n"})


def test_a_text_of_json_is_taken_with_its_format(tmp_path):
    render(tmp_path, data={"text": '{"text": "a"}'}, overrides=["data.format=json"])
    render(tmp_path, data={"text": '{"text": "a"}'}, job="data: {format: text}")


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
        ({"job": "examples/gpt2.yaml"}, "--set-file job=examples/gpt2.yaml"),
        ({"data": {"text": "corpus.txt"}}, "--set-file data.text=corpus.txt"),
        ({"data": {"text": '\ufeff{"messages": []}\n'}}, "data.format=json"),
        ({"data": {"text": "prompt,completion\r\na,b\r\n"}}, "data.format=csv"),
        ({"data": {"text": '\ufeff"Frage";"die Antwort"\na;b\n'}}, "data.format=csv"),
        ({"overrides": ["steps=2", "out=/tmp/run"]}, "cannot have out"),
        ({"output": {"volume": {"emptyDir": {}}}}, "would end with its pod"),
        ({"workers": {"resources": {"limits": {"nvidia.com/gpu": 4}}}}, "as workers.gpus"),
        ({"workers": {"env": [{"name": "A", "value": 4}]}}, "env/0/value"),
        ({"workers": {"count": None}}, "missing property 'count'"),
        ({"security": {"enabled": None}}, "missing property 'enabled'"),
        ({"image": {"repository": "a:1", "tag": "2"}}, "leave out image.tag"),
    ],
)
def test_wrong_values_are_refused(tmp_path, values, cause):
    done = helm(tmp_path, "template", "demo", "./deploy", **{"job": "steps: 1", **values})
    assert done.returncode == 1 and cause in done.stderr, done.stderr
