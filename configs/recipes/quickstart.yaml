# DaGATN on a small DeBERTa and generated logic questions. It needs no data file and no GPU.
model:
  backbone: cross-encoder/nli-deberta-v3-xsmall
  head: dagatn
  max_length: 200
data:
  train: logic:train
  dev: logic:dev
  train_limit: 1000
train:
  global_batch_size: 8
  epochs: 1
  lr: 5e-5
  betas: [0.9, 0.99]
