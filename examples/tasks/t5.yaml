# ./run python examples/tasks/samples.py && ./run train examples/tasks/t5.yaml
out: runs/t5
model:
  task: examples/tasks/t5.py:task
  args:
    model: google-t5/t5-small
    train: runs/samples/t5.train.jsonl
    validation: runs/samples/t5.validation.jsonl
epochs: 3
optimizer: {type: adafactor, lr: 1.0e-3, relative_step: false, scale_parameter: false}
