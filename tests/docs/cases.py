"""What some blocks need before they run, and why others do not run. The rest run as they are."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    before: str = ""  # shell commands
    given: str = ""  # code in the block's language, which the page takes for granted
    then: str = ""  # likewise, after the block; for YAML and JSON, the commands that read it
    replace: dict = field(default_factory=dict)
    reason: str = ""  # why it does not run here; a test that this names must exist


PACKAGES = "tests/package/test_packages.py::"
LAUNCHERS = "tests/deploy/test_launchers.py::"

# Commands that are left out of any block, by how they start.
LEFT_OUT = {
    "./run test": "it would run this test",
    "./run package": f"{PACKAGES}test_the_wheel_says_what_it_is makes the packages",
    "./run bazel build": "the tests need that build already",
    "helm install": "tests/deploy/test_chart.py::test_the_manuals_commands_render",
    "kubectl": "it needs a cluster with a kubelet",
    "tensorboard": "it serves pages until it is stopped",
    "sbatch": f"it needs Slurm; {LAUNCHERS}test_slurm_heals_stops_and_resumes runs the script",
    "examples/launchers/torchrun.sh": f"{LAUNCHERS}test_torchrun",
    "pip install": f"{PACKAGES}test_pip_installs_from_git, and the wheel's tests there",
}

SERVE = "weighpoint serve --data first\n"
IMPORT = "weighpoint import weights.safetensors base\n"
TWO_RUNS = "mkdir -p runs; cp -r finished runs/sync; cp -r finished runs/async"
GUARDS = "--tls-cert host.pem --tls-key host.key --token-file token --read-token-file reader"
# Past the stand-in, for a run that reaches step 500.
LONG_RUN = """$DOCS_PROGRAM train job.yaml out=runs/demo steps=500 name=demo \
  model.layers=1 pipeline.stages=1 step_every=1 keep_best=1 eval_every=500"""
LOOP = """
import torch, weighpoint
from torch import nn
model, loader, epochs = nn.Linear(2, 1), torch.utils.data.DataLoader(torch.ones(4, 2)), 2
"""
CLOSE = "optimizer.close()"
TRAINER = """
import torch, weighpoint
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
model = AutoModelForCausalLM.from_pretrained("my-model")
args = TrainingArguments("output", max_steps=2, use_cpu=True, report_to="none")
data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 2
"""
DIGITS = """
import torch
from torch.nn.functional import cross_entropy
def make_model(width):
    sizes = [2, width, 4, 4, 2]
    return torch.nn.Sequential(*map(torch.nn.Linear, sizes, sizes[1:]))
def Digits(part):
    return torch.utils.data.TensorDataset(torch.ones(32, 2), torch.ones(32, dtype=torch.long))
"""
C_FUNCTION = """#include <weighpoint.h>
void step(wp_service *service, wp_component *part, wp_position position, wp_call call) {
"""
SAVE_TENSOR = """import numpy, safetensors.numpy
safetensors.numpy.save_file(dict(w=numpy.ones(2, 'f')), 'w.safetensors')"""
GROUPS = """python -c "import numpy, weighpoint, yaml
tensors = dict.fromkeys(['embedding', 'bias', 'positions', 'other'], numpy.ones((2, 2)))
with weighpoint.connect('store') as service:
    service.create('a', tensors, **yaml.safe_load(open('block.yaml')))" """
EXPERT = "weighpoint worker examples/serving/expert.yaml --serve\n"
T5 = "t5-small takes long; tests/services/hosted/test_examples.py::test_t5_with_adafactor trains it"

# By the page and a piece of the block. An empty piece stands for all of the page's blocks.
CASES = {
    ("README.md", "torch.AdamW"): Case(given=LOOP, then=CLOSE),
    ("c.md", "pkg-config"): Case(replace={"$(./run bazel info bazel-bin)": "$WEIGHPOINT_BIN"}),
    ("c.md", "wp_allocate"): Case(given=C_FUNCTION, then="}"),
    ("data.md", "User: Hi"): Case(reason="it is text that a model reads"),
    ("data.md", "def bits"): Case(then="assert bits(0, 0) == 0xE220A8397B1DCDAF"),
    ("data.md", '"completion"'): Case(
        then="for line in 1 2; do for copy in $(seq 20); do sed -n ${line}p block.json; done "
        ">$line.jsonl; weighpoint prepare model.path=my-model data.text=$line.jsonl; done"
    ),
    ("gpu-testing.md", "weighpoint-gpu-suite"): Case(reason="it needs a GPU"),
    ("grpc.md", ""): Case(reason="tests/end_to_end/test_grpc.py::page_block runs these"),
    ("healing.md", "--best"): Case(before=LONG_RUN),
    ("install.md", "tar -xf"): Case(reason=f"{PACKAGES}test_the_archive_trains_from_any_folder"),
    ("install.md", "podman"): Case(reason="it needs a registry and a container runtime"),
    ("install.md", "docker build"): Case(reason="it needs Docker's daemon"),
    ("models.md", "my-model"): Case(replace={"512": "128"}),
    ("monitoring.md", "--watch"): Case(before=SERVE),
    ("multitask.md", "taggers.py"): Case(
        reason="it needs the reader's modules, as in tests/services/hosted/test_multitask.py"
    ),
    ("optimizers.md", "groups"): Case(then=GROUPS),
    ("python.md", ""): Case(
        reason="tests/services/client/test_processes.py::test_the_manuals_programs_run"
    ),
    ("pytorch.md", "optimizer.track"): Case(given=LOOP, then=CLOSE),
    ("pytorch.md", "true_weights"): Case(
        given=f"{LOOP}evaluate = print\n"
        "optimizer = weighpoint.torch.AdamW(model.parameters(), service='store', name='a')",
        then=CLOSE,
    ),
    ("pytorch.md", "Trainer("): Case(given=TRAINER, then=CLOSE),
    ("pytorch.md", "Durable"): Case(given=LOOP, then=CLOSE),
    ("readers.md", "job.watch"): Case(
        before=f"weighpoint serve --data finished/state {GUARDS}",
        given="import weighpoint",
        replace={"len(model.weights))": "len(model.weights)); break"},
    ),
    ("readers.md", "read_model"): Case(
        reason="tests/end_to_end/test_readers.py::test_a_stock_client_with_a_read_only_token"
    ),
    ("replicas.md", "--members"): Case(
        reason="it waits for three machines; "
        f"{LAUNCHERS}test_only_a_new_store_waits_for_the_other_members"
    ),
    ("replicas.md", "--mirror"): Case(replace={"/mnt/bucket": "bucket"}),
    ("replicas.md", "$ weighpoint status"): Case(before=SERVE),
    ("report.md", "runs/sync"): Case(before=TWO_RUNS),
    ("service.md", "--device cuda"): Case(reason="it needs a GPU"),
    ("service.md", "--peers"): Case(
        before="weighpoint serve --data finished/state --listen 127.0.0.1:7071"
    ),
    ("service.md", "weighpoint import"): Case(before=f"{SERVE}cp -r my-model model"),
    ("service.md", "weighpoint export"): Case(
        before=f"""{LONG_RUN}
        cp -r runs/demo/state one
        weighpoint serve --data one --listen 127.0.0.1:7071
        weighpoint serve --data two --listen 127.0.0.1:7072
        {SERVE}{IMPORT}
        weighpoint import weights.safetensors encoder
        python -c "{SAVE_TENSOR}"
        weighpoint import w.safetensors decoder"""
    ),
    ("serving.md", "RemoteModule"): Case(
        before=EXPERT, given=f"{LOOP}points, loss_of = torch.ones(3, 2), torch.sum"
    ),
    ("serving.md", "Served("): Case(given=LOOP, then="expert()"),
    ("serving.md", "module/served0"): Case(
        before="weighpoint import weights.safetensors module/served0 --service runs/expert/served0"
    ),
    ("tasks.md", "# mine.py"): Case(given=DIGITS),
    ("tasks.md", "# script.py"): Case(given="from mine import task"),
    ("tasks.md", "mine.py:task"): Case(replace={"stages=4": "stages=2"}),
    ("tasks.md", "t5.yaml"): Case(reason=T5),
    ("tasks.md", "torch.distributed.run"): Case(
        replace={"--nproc-per-node": "--standalone --nproc-per-node"}  # on a port of its own
    ),
    ("export --help", "base"): Case(before=SERVE + IMPORT),
    ("import --help", "model/"): Case(before=f"{SERVE}cp -r my-model model"),
    ("report --help", "runs/sync"): Case(before=TWO_RUNS),
    ("serve --help", "--follow"): Case(before=SERVE),
    ("status --help", "7070"): Case(before=SERVE),
    ("worker --help", "--rank"): Case(before=SERVE),
}


def matching(block):
    return [key for key in CASES if key[0] == block.page and key[1] in block.text]


def case_of(block):
    (key,) = matching(block) or [None]
    return CASES.get(key, Case())
