"""Persistent workers draw after a resume what PyTorch's draw in an undisturbed run."""

import itertools
import os
import random
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

import weighpoint.torch

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")

PASSES, CAP = 3, 2


class Augmented(Dataset):
    def __init__(self):
        self.transforms = [SimpleNamespace(own=np.random.default_rng(0))]

    def __len__(self):
        return 8

    def __getitem__(self, index):
        own, seed = self.transforms[0].own, getattr(get_worker_info(), "seed", 0)
        return index, seed, torch.rand(()).item(), np.random.rand(), random.random(), own.random()


class Masking:
    def __init__(self):
        self.own = random.Random(0)

    def __call__(self, example):
        return example, self.own.random()


def make_loader(dataset, workers=2):
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    loading = {"num_workers": workers, "persistent_workers": workers > 0}
    return DataLoader(dataset, None, True, collate_fn=Masking(), **loading)


def start(where, loader):
    optimizer = weighpoint.torch.SGD([torch.ones(1, requires_grad=True)], resume=True, **where)
    return optimizer, optimizer.track(loader=loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_clean_close_within_or_between_passes_that_end_early(where, workers):
    loader = make_loader(Augmented(), workers)
    expected = [each for _ in range(PASSES) for each in itertools.islice(loader, CAP)]
    seen = []
    for last_step in (2 * CAP, 2 * CAP + 1, PASSES * CAP):
        optimizer, loop = start(where, loader := make_loader(Augmented(), workers))
        with optimizer:
            while loop.step < last_step:
                for batch in itertools.islice(loader, min(CAP - loop.batch, last_step - loop.step)):
                    seen.append(batch)
                    optimizer.step()
    assert seen == expected


def test_another_number_of_workers_is_warned_of(where):
    def run(workers):
        optimizer, _ = start(where, loader := make_loader(Augmented(), workers))
        with optimizer:
            for _ in loader:
                optimizer.step()

    run(2)
    with pytest.warns(match="persistent workers could not be restored"):
        run(1)


def test_ctrl_c_does_not_wait_for_workers_that_it_has_stopped(where):
    optimizer, _ = start(where, loader := make_loader([bytes(1 << 20)] * 8, 1))
    with pytest.warns(match="committed at step 1"), pytest.raises(KeyboardInterrupt), optimizer:
        for _ in loader:
            optimizer.step()
            os.kill(loader._iterator._workers[0].pid, signal.SIGINT)
            raise KeyboardInterrupt
