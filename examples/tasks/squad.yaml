# ./run python examples/tasks/samples.py && ./run train examples/tasks/squad.yaml
out: runs/squad
model:
  task: examples/tasks/squad.py:task
  args:
    model: google-bert/bert-base-uncased
    train: runs/samples/squad.train.jsonl
    validation: runs/samples/squad.validation.jsonl
epochs: 3
optimizer: {type: adamw, lr: 3.0e-5}
