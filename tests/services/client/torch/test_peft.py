"""PEFT's models, of which only the adapters are trained."""

import peft
import pytest
import torch

import weighpoint.torch
from tests.services.client.torch.support import assert_same, weights
from tests.services.worker.models.reference_models import load, make_model, trainable


def adapt(folder):
    torch.manual_seed(1)
    return peft.get_peft_model(load(folder), peft.LoraConfig(r=2, target_modules="all-linear"))


def train(model, optimizer, steps):
    for step in steps:
        tokens = torch.randint(256, (2, 12), generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()


@pytest.mark.parametrize("with_frozen", [False, True])
def test_adapters_train_and_resume(service, where, tmp_path, with_frozen):
    base = make_model("llama3", tmp_path)
    theirs = adapt(tmp_path)
    train(theirs, torch.optim.AdamW(theirs.parameters(), lr=0.01), range(4))
    for steps in (range(2), range(2, 4)):
        ours = adapt(tmp_path)
        given = [each for each in ours.parameters() if each.requires_grad or with_frozen]
        optimizer = weighpoint.torch.AdamW(given, lr=0.01, resume=True, **where)
        train(ours, optimizer, steps)
        optimizer.close()
    torch.testing.assert_close(trainable(ours), trainable(theirs), atol=2e-5, rtol=0)

    held = service.open(where["name"]).pull()
    assert sum(value.size for value in held.values()) == sum(each.numel() for each in given)
    assert_same(weights(ours.unload()), weights(base))
