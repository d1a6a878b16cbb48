"""A tiny random GPT-2 under Hugging Face's Trainer."""

import torch
import transformers

import weighpoint.torch
from tests.services.client.torch.support import weights

STEPS = 10


class AtStep(transformers.TrainerCallback):
    def __init__(self, step, act):
        self.step, self.act = step, act

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.act()


def make_trainer(folder, where, callbacks=(), device="cpu", **arguments):
    """With no `where` it uses PyTorch's own optimizer."""
    transformers.set_seed(0)
    config = transformers.GPT2Config(
        vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config).to(device)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (24, 8))]
    kind = weighpoint.torch.AdamW if where else torch.optim.AdamW
    optimizer = kind(model.named_parameters(), lr=0.01, eps=1e-4, **where)
    defaults = {"max_steps": STEPS, "save_steps": 2, "save_total_limit": 2, "warmup_steps": 2}
    settings = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        use_cpu=device == "cpu",
        disable_tqdm=True,
        report_to=[],
        **defaults | arguments,
    )
    return transformers.Trainer(
        model,
        settings,
        train_dataset=data,
        eval_dataset=data[:4],
        optimizers=(optimizer, None),
        callbacks=[*callbacks, *([weighpoint.torch.TrainerCallback()] if where else [])],
    )


def run(folder, where, *callbacks, **arguments):
    trainer = make_trainer(folder, where, callbacks, **arguments)
    trainer.train(resume_from_checkpoint=weighpoint.torch.last_checkpoint(folder))
    return weights(trainer.model)
