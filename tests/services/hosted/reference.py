"""What a job must compute, on the unsplit model and with PyTorch's optimizers."""

import itertools

import torch

from weighpoint.torch.pipeline import Outcome
from weighpoint.torch.pipeline._data import Batches


def total_loss(task, batch):
    """The sum, and the number of its terms."""
    outcome = task.loss(task.model, batch.content)
    outcome = outcome if isinstance(outcome, Outcome) else Outcome(outcome)
    weight = batch.examples if outcome.weight is None else int(outcome.weight)
    return outcome.loss * weight, weight


def train_sync(task, optimizer, steps, micro_batch, step_every):
    """Each step's loss, and the validation loss at the end."""
    batches = Batches(task, micro_batch, seed=0)
    every_step = (
        (epoch, indices)
        for epoch in itertools.count()
        for indices in itertools.batched(range(batches.per_epoch), step_every)
    )
    losses = []
    for epoch, indices in itertools.islice(every_step, steps):
        parts = [total_loss(task, batches.training(epoch, index)) for index in indices]
        loss = sum(total for total, _ in parts) / sum(weight for _, weight in parts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    task.model.eval()
    with torch.no_grad():
        parts = [total_loss(task, batches.evaluation(index)) for index in range(batches.held_out)]
    return losses, sum(total.item() for total, _ in parts) / sum(weight for _, weight in parts)
