# ./run python examples/tasks/samples.py && ./run train examples/tasks/images.yaml
out: runs/images
model:
  task: examples/tasks/images.py:task
  args:
    model: microsoft/resnet-18
    train: runs/samples/images/train
    validation: runs/samples/images/validation
epochs: 3
optimizer: {type: sgd, lr: 1.0e-3, momentum: 0.9}
