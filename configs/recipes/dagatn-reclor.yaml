# DaGATN on ReClor, with the values of the paper's Table 2 and section 4.2.
model:
  backbone: microsoft/deberta-xlarge-mnli
  head: dagatn
  dropout: 0.1
  max_length: 200
  dagatn:
    heads: 5
    steps: 1
data:
  train: reclor:train
  dev: reclor:dev
train:
  global_batch_size: 8  # the paper's batch of 1, accumulated 8 times
  epochs: 10
  lr: 5e-5
  weight_decay: 0.01
  betas: [0.9, 0.99]
  seed: 42
