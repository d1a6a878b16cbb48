"""The packages, used as on a machine that has no checkout. One file, so that they are made once."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.end_to_end.conftest import BINARIES, ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
IMAGE = f"localhost/weighpoint:{VERSION}"
TOOLS = (ROOT / ".env/c").resolve()
CLEAN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("WEIGHPOINT_", "PYTHON", "LD_"))
} | {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
WITH_TORCH = {"PYTHONPATH": sysconfig.get_path("purelib")}
TRAIN = ["train", "steps=3", "model.width=16", "model.layers=2", "eval_batches=1", "device=cpu"]
STEP = """
import numpy, weighpoint
with weighpoint.connect("store") as service:
    part = service.create("a", {"w": numpy.ones(2)}, optimizer={"type": "sgd", "lr": 0.25})
    assert list(part.step({"w": numpy.ones(2)}, pull=True).weights["w"]) == [0.75, 0.75]
"""
TASK = """
import torch
from weighpoint.torch.pipeline import Task

def task():
    data = torch.utils.data.TensorDataset(torch.ones(8, 2))
    return Task(torch.nn.Linear(2, 1), train=data, loss=lambda model, x: model(x[0]).sum())
"""


def run(*words, cwd=None, status=0, **variables):
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 900}
    result = subprocess.run(words, cwd=cwd, env=CLEAN | variables, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr * (status != 0)


def install(folder, *words, **options):
    """Makes a virtual environment, which nothing activates, and installs into it."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    return run(*pip, "install", "--no-compile", *words, **options)


def assert_trains(program, folder):
    assert run(program, "--version") == f"weighpoint {VERSION}\n"
    # These need libraries that are loaded only at run time; Muon does where there is bf16.
    run(program, *TRAIN, "optimizer.type=muon", "--metrics=127.0.0.1:0", cwd=folder)
    assert (folder / "runs/demo/model/model.safetensors").is_file()


def assert_self_contained(tree, *gone):
    """Nothing in it names a folder of the build, and it needs only glibc of the system."""
    for path in filter(Path.is_file, tree.rglob("*")):
        content = path.read_bytes()
        for folder in (TOOLS, BINARIES.resolve(), *gone):
            assert os.fsencode(folder) not in content, path
    listing = run("ldd", tree / "bin/weighpoint", *tree.glob("lib/*.so"))
    for name, place in re.findall(r"(\S+) => (.+?)(?: \(0x|$)", listing, re.MULTILINE):
        assert Path(place).resolve().is_relative_to(tree) or re.match(
            r"lib(c|m|dl|rt|pthread)\.so", name
        )


def write_tokenized_job(folder):
    """Returns the words that make Python tokenize a text for a model there."""
    tokenizer = Tokenizer(models.WordLevel({"end": 0, "a": 1, "b": 2}, "end"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    (folder / "base").mkdir()
    tokenizer.save(str(folder / "base/tokenizer.json"))
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "n_positions": 8, "vocab_size": 256}
    config = {"model_type": "gpt2", "eos_token_id": 0, **sizes}
    (folder / "base/config.json").write_text(json.dumps(config))
    (folder / "text.txt").write_text("a b " * 200)
    return ["prepare", "model.path=base", "data.text=text.txt", "--to", "text.tokens"]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    words = [sys.executable, "-P", "-m", "package", "--extras=", "--uncompressed", "--to", folder]
    run(*words, PYTHONPATH=str(ROOT / "tools"))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def venv(dist):
    install(dist / "my venv", *dist.glob("*.whl"))
    return dist / "my venv"


@pytest.fixture(scope="module")
def unpacked(dist):
    (dist / "my tools").mkdir()
    run("tar", "-xf", *dist.glob("*-x86_64.tar"), "-C", dist / "my tools")
    return dist / "my tools" / f"weighpoint-{VERSION}"


def test_the_wheel_trains_and_tokenizes(venv, tmp_path):
    assert_trains(venv / "bin/weighpoint", tmp_path)
    words = write_tokenized_job(tmp_path)
    run(venv / "bin/weighpoint", *words, cwd=tmp_path, WEIGHPOINT_CACHE="cache")
    assert (tmp_path / "text.tokens").is_file()


def test_the_wheel_says_what_it_is(dist):
    (wheel,) = dist.glob(f"weighpoint-{VERSION}-py3-none-manylinux_2_34_x86_64.whl")
    with zipfile.ZipFile(wheel) as members:
        assert "weighpoint/py.typed" in members.namelist()
        sizes = {each.filename: each.file_size for each in members.infolist()}
    assert sum("grpc" in name and size > 1e6 for name, size in sizes.items()) == 1


@pytest.mark.parametrize("order", ["weighpoint, torch, grpc, ssl", "ssl, grpc, torch, weighpoint"])
def test_the_wheel_imports_beside_others(venv, tmp_path, order):
    show = "print(ssl.OPENSSL_VERSION, ssl.get_default_verify_paths())"
    script = f"import {order}, weighpoint.torch.pipeline._c\n{STEP}\n{show}"
    python = venv / "bin/python"
    alone = run(python, "-c", f"import ssl; {show}")
    assert run(python, "-c", script, cwd=tmp_path, **WITH_TORCH) == alone


def test_a_task_without_torch_names_the_packages(venv, tmp_path):
    words = [venv / "bin/weighpoint", "train", "out=run", "model.task=mine.py:task"]
    assert "pip install numpy torch safetensors" in run(*words, cwd=tmp_path, status=2)


def test_the_archive_trains_from_any_folder(unpacked, tmp_path):
    assert_self_contained(unpacked)
    (tmp_path / "link").symlink_to(unpacked / "bin/weighpoint")
    assert_trains(tmp_path / "link", tmp_path)


def test_the_archive_lends_its_packages_to_any_python(unpacked, tmp_path):
    (tmp_path / "mine.py").write_text(TASK)
    words = ["train", "out=run", "model.task=mine.py:task", "steps=2", "pipeline.stages=1"]
    run(unpacked / "bin/weighpoint", *words, cwd=tmp_path, WEIGHPOINT_PYTHON=sys.executable)
    assert (tmp_path / "run/model/model.safetensors").is_file()


def test_c_programs_build_against_the_archive(unpacked, tmp_path):
    (tmp_path / "home").symlink_to(unpacked)
    query = [TOOLS / "bin/pkg-config", "weighpoint"]
    found = {"PKG_CONFIG_PATH": str(tmp_path / "home/lib/pkgconfig")}
    assert run(*query, "--modversion", **found) == f"{VERSION}\n"
    flags = run(*query, "--cflags", "--libs", **found).split()
    run(TOOLS / "bin/gcc", ROOT / "examples/client.c", "-o", tmp_path / "client", *flags)
    assert run(tmp_path / "client", tmp_path / "store") == "version 200: y = 2.00 x + 1.00\n"


def test_the_archive_has_its_libraries_licences(unpacked):
    folder = unpacked / "share/weighpoint/licenses"
    named = re.findall(r"^(\S+) \d\S*: \S", (folder / "NOTICE").read_text(), re.MULTILINE)
    assert {"libgrpc", "rocksdb", "onednn", "openssl", "libre2-11", "libstdcxx"} <= set(named)
    assert all(any((folder / name).iterdir()) for name in named)
    texts = [path.read_text("latin-1") for path in folder.rglob("*") if path.is_file()]
    titles = {" ".join(text.split()).partition(",")[0] for text in texts}
    for kind, version in (("", 3), ("LESSER ", 3), ("LESSER ", 2.1)):
        assert f"GNU {kind}GENERAL PUBLIC LICENSE Version {version}" in titles


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Of a repository that holds the source distribution."""
    folder = tmp_path_factory.mktemp("source")
    script = "from package import backend; backend.build_sdist('.')"
    run(sys.executable, "-c", script, cwd=folder, PYTHONPATH=str(ROOT / "tools"))
    run("tar", "-xf", f"weighpoint-{VERSION}.tar.gz", cwd=folder)
    git = ["git", "-C", folder / f"weighpoint-{VERSION}", "-c", "user.name=test"]
    for words in ("init", "add .", "-c user.email=test@localhost commit -m test"):
        run(*git, *words.split())
    return f"git+file://{folder}/weighpoint-{VERSION}"


def test_pip_installs_from_git(url, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    built = f"--config-settings=built={ROOT / '.env'}"
    install(tmp_path / "venv", "--no-deps", "--no-cache-dir", built, url, TMPDIR=str(scratch))
    assert_self_contained(*tmp_path.glob("venv/lib/*/site-packages/weighpoint"), scratch)
    assert_trains(tmp_path / "venv/bin/weighpoint", tmp_path)
    shutil.rmtree(tmp_path / "venv")


def test_pip_says_that_a_build_needs_conda(url, tmp_path):
    (tmp_path / "bin").mkdir()
    for path in Path("/usr/bin").iterdir():
        if path.name not in ("micromamba", "mamba", "conda"):
            (tmp_path / "bin" / path.name).symlink_to(path)
    message = install(tmp_path / "venv", "--no-deps", url, status=1, PATH=str(tmp_path / "bin"))
    assert "none of micromamba, mamba and conda is on PATH" in message
    assert "Traceback" not in message


@pytest.fixture(scope="module")
def image(dist):
    """Its configuration and its root folder."""
    skopeo = [ROOT / ".env/deploy/bin/skopeo", "--insecure-policy", "--tmpdir", dist]
    name = f"oci-archive:{dist}/weighpoint-{VERSION}-image.tar:{IMAGE}"
    run(*skopeo, "copy", name, f"dir:{dist}/layers")
    (dist / "root").mkdir()
    for layer in json.loads((dist / "layers/manifest.json").read_text())["layers"]:
        run("tar", "-xpf", dist / "layers" / layer["digest"].partition(":")[2], "-C", dist / "root")
    config = json.loads(run(*skopeo, "inspect", "--config", f"dir:{dist}/layers"))["config"]
    return config, dist / "root"


def test_the_image_says_what_it_is(image):
    config, root = image
    assert (config["User"], config["Entrypoint"]) == ("65532:65532", ["weighpoint"])
    assert config["Labels"]["org.opencontainers.image.version"] == VERSION
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility" in config["Env"]
    assert "BEGIN CERTIFICATE" in (root / "etc/ssl/certs/ca-certificates.crt").read_text()


def test_the_image_names_no_folder_of_the_build(image):
    _, root = image
    folders = [(ROOT / ".env/image").resolve(), TOOLS, "weighpoint-package-"]
    assert not run("grep", "-rlF", *(f"-e{each}" for each in folders), root, status=1)


def test_the_chart_names_the_image():
    repository = yaml.safe_load((ROOT / "deploy/values.yaml").read_text())["image"]["repository"]
    tag = yaml.safe_load((ROOT / "deploy/Chart.yaml").read_text())["appVersion"]
    assert f"{repository}:{tag}" == IMAGE


def test_the_image_works_read_only_as_its_user(image, tmp_path):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("only root can mount the image and become its user")
    config, root = image
    script = """root=$1 volume=$2 user=$3 && shift 3
        mount --bind "$root" "$root" && mount -o remount,bind,ro "$root" &&
        mount --rbind /proc "$root/proc" && mount --rbind /dev "$root/dev" &&
        mount --bind "$volume" "$root/work" &&
        exec chroot --userspec="$user" "$root" /usr/bin/env -i -C /work "$@" """
    enter = ["unshare", "--mount", "sh", "-c", script, "sh", root, tmp_path, config["User"]]
    enter += config["Env"]
    tokenize = write_tokenized_job(tmp_path)
    run("chmod", "-R", "a+rwX", tmp_path)
    run(*enter, *config["Entrypoint"], *TRAIN)
    run(*enter, *config["Entrypoint"], *tokenize)
    trusts = "import ssl; assert ssl.create_default_context().get_ca_certs()"
    run(*enter, "python3", "-c", f"{STEP}\n{trusts}")
    assert (tmp_path / "runs/demo/model/model.safetensors").stat().st_uid == 65532
    assert "Read-only" in run(*enter, "sh", "-c", "touch /tmp/a", status=1)
