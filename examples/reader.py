"""Follows a job that is training, and prints a sample from each commit that it gets.

./run serve --data store &
./run train services=127.0.0.1:7070 name=demo commit_every=100 &
./run python examples/reader.py 127.0.0.1:7070 demo
"""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import weighpoint


def sample(pulled: weighpoint.Model) -> str:
    assert pulled.config and not pulled.has_frozen
    config = AutoConfig.for_model(**pulled.config)
    model = AutoModelForCausalLM.from_config(config).eval()  # type: ignore[no-untyped-call]
    weights = {name: torch.from_numpy(values) for name, values in pulled.weights.items()}
    model.load_state_dict(weights, strict=False)  # a tied output layer is not listed again
    tokens = model.generate(torch.tensor([list(b"The ")]), max_new_tokens=12)
    return bytes(tokens[0].tolist()).decode(errors="replace")


if __name__ == "__main__":
    address, name = sys.argv[1:]
    with weighpoint.connect(address) as service:
        job = weighpoint.Job(name, service)
        for _ in job.watch():
            newest = job.pull()
            print(f"step {newest.step}: {sample(newest)!r}", flush=True)
