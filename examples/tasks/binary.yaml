# ./run python examples/tasks/samples.py && ./run train examples/tasks/binary.yaml
out: runs/binary
model:
  task: examples/tasks/binary.py:task
  args:
    train: runs/samples/binary.train.jsonl
    validation: runs/samples/binary.validation.jsonl
epochs: 3
optimizer: {type: adamw, lr: 1.0e-2}
