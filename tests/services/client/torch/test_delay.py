"""With delay=1 the loop runs on predicted weights, one step behind."""

import pytest
import torch

import weighpoint
import weighpoint.torch
from tests.services.client.torch.support import assert_same, backward, make_model, train, weights


def test_it_equals_the_delayed_update_written_out(where, device):
    model, true, predicted = (make_model(device) for _ in range(3))
    ours = weighpoint.torch.AdamW(model.parameters(), 0.01, delay=1, **where)
    theirs = torch.optim.AdamW(true.parameters(), 0.01, weight_decay=0.01)
    before = weights(true)
    for seed in range(6):
        train(model, ours, [seed])
        predicted.zero_grad()
        backward(predicted, seed)
        now = weights(true)
        predicted.load_state_dict({key: 2 * now[key] - before[key] for key in now})
        for target, source in zip(true.parameters(), predicted.parameters(), strict=True):
            target.grad = source.grad.clone()
        theirs.step()
        before = now
        torch.testing.assert_close(weights(model), weights(predicted), atol=1e-5, rtol=0)
    with ours.true_weights():
        torch.testing.assert_close(weights(model), weights(true), atol=1e-5, rtol=0)
        with pytest.raises(weighpoint.Conflict, match="true_weights"):
            ours.step()
    ours.close()
    torch.testing.assert_close(weights(model), weights(true), atol=1e-5, rtol=0)


@pytest.mark.parametrize("predict", ["linear", "msnag"])
def test_looking_and_committing_change_no_bit(service, where, device, predict):
    results = []
    for looks in (False, True):
        model = make_model(device)
        place = {**where, "name": f"{where['name']}{looks}"}
        optimizer = weighpoint.torch.AdamW(
            model.parameters(), 0.01, delay=1, predict=predict, **place
        )
        for seed in range(5):
            train(model, optimizer, [seed])
            if looks:
                with optimizer.true_weights():
                    optimizer.commit()
                optimizer.state_dict()
        results.append(weights(model))
    assert_same(*results)
    assert len(service.describe(place["name"] + ".predicted").commits) == 1


def test_a_change_within_true_weights_stays(where):
    model = make_model()
    optimizer = weighpoint.torch.SGD(model.parameters(), 0.1, delay=1, **where)
    train(model, optimizer, 3)
    predicted = weights(model)
    with optimizer.true_weights():
        model[0].bias.data.fill_(2)
    assert_same(weights(model), {**predicted, "0.bias": torch.full([9], 2.0)})
    assert (optimizer.component.pull()["1"] == 2).all()
