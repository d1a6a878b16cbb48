# ./run python examples/tasks/samples.py && ./run train examples/tasks/causal_lm.yaml
out: runs/causal_lm
model:
  task: examples/tasks/causal_lm.py:task
  args:
    model: distilbert/distilgpt2
    text: runs/samples/text.txt
    length: 128
epochs: 3
optimizer: {type: adamw, lr: 3.0e-5}
