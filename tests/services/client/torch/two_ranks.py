"""One of two ranks. The first launch compares with PyTorch and is killed; the second resumes."""

import os
import signal
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import weighpoint
import weighpoint.torch
from tests.services.client.torch import plain_loop, trainer_run
from tests.services.client.torch.support import assert_agree, assert_same, make_model, train

DEVICE = sys.argv[2]


def place(name, **options):
    return {"service": "state", "name": name, "resume": True, **options}


def die():
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def check_changes():
    """The ranks start from different weights, and the optimizer is made before DDP evens them."""
    pair = []
    for where in (place("changes"), {}):
        model = make_model(DEVICE, seed=RANK)
        kind = weighpoint.torch.SGD if where else torch.optim.SGD
        optimizer = kind(model[0].parameters(), 0.1, **where)
        net = nn.parallel.DistributedDataParallel(model)
        train(net, optimizer, [RANK, 2 + RANK])
        model.zero_grad()
        optimizer.add_param_group({"params": model[2].parameters()})
        optimizer.param_groups[0]["momentum"] = 0.9
        train(net, optimizer, [RANK, 2 + RANK], lambda m=model: m[2].weight.data.clamp_(-0.2, 0.2))
        optimizer.load_state_dict(optimizer.state_dict())
        train(net, optimizer, [RANK])
        pair.append((model, optimizer))
    assert_agree(pair)
    assert pair[0][1].component.version == 5
    lone = nn.Parameter(torch.zeros(3))  # one rank's share is empty
    lone.grad = torch.ones(3)
    weighpoint.torch.SGD([lone], 0.5, **place("lone")).step()
    assert_same(lone.data, torch.full([3], -0.5))


def check_refusals():
    wrapped = FullyShardedDataParallel(make_model(), device_id=torch.device("cpu"))
    with pytest.raises(weighpoint.Unsupported, match="FSDP"):
        weighpoint.torch.AdamW(wrapped.parameters(), **place("wrapped"))
    sharded = fully_shard(make_model(), mesh=init_device_mesh("cpu", (2,)))
    with pytest.raises(weighpoint.Unsupported, match="FSDP"):
        weighpoint.torch.AdamW(sharded.parameters(), **place("sharded"))
    with pytest.raises(weighpoint.AlreadyExists):
        weighpoint.torch.SGD(make_model().parameters(), **place("changes", resume=False))
    with pytest.raises(weighpoint.Invalid, match="different parameters"):
        weighpoint.torch.SGD(nn.Linear(1, 1 + RANK).parameters(), **place("uneven"))


def first_launch():
    check_changes()
    check_refusals()
    expected = {
        "loop": plain_loop.run(place("whole loop"), device=DEVICE),
        "delayed": plain_loop.run(place("whole delayed", delay=1), device=DEVICE),
        "trainer": trainer_run.run("whole", place("whole trainer"), save_strategy="no"),
    }
    theirs = {
        "loop": plain_loop.run({}, device=DEVICE),
        "trainer": trainer_run.run("theirs", {}, save_strategy="no"),
    }
    torch.testing.assert_close({key: expected[key] for key in theirs}, theirs, atol=2e-5, rtol=0)
    torch.save(expected, f"expected{RANK}.pt")
    for name, delay in (("loop", 0), ("delayed", 1)):
        timed = place(name, delay=delay, commit_seconds=1e-9)
        plain_loop.run(timed, lambda loop: loop.step == 5, device=DEVICE)
    trainer_run.run("out", place("trainer"), trainer_run.AtStep(5, die))


def second_launch():
    resumed = {
        "loop": plain_loop.run(place("loop"), device=DEVICE),
        "delayed": plain_loop.run(place("delayed", delay=1), device=DEVICE),
        "trainer": trainer_run.run("out", place("trainer")),
    }
    assert_same(resumed, torch.load(f"expected{RANK}.pt"))
    dist.destroy_process_group()


dist.init_process_group("gloo")
RANK = dist.get_rank()
first_launch() if sys.argv[1] == "first" else second_launch()
