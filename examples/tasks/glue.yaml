# ./run python examples/tasks/samples.py && ./run train examples/tasks/glue.yaml
out: runs/glue
model:
  task: examples/tasks/glue.py:task
  args:
    model: google-bert/bert-base-uncased
    name: mrpc # or stsb, a regression, or any other of GLUE's
    train: runs/samples/mrpc.train.jsonl
    validation: runs/samples/mrpc.validation.jsonl
epochs: 3
optimizer: {type: adamw, lr: 3.0e-5}
