# For your own questions: mcreason train finetune data.train=FILE
# Each `auto` is chosen for the machine and the data, also in a copy of this file. See docs/finetuning.md.
model:
  backbone: auto
  head: auto
  entailment: auto
  layout: auto
  max_length: auto
  frozen_layers: auto
data:
  dev_fraction: auto
  folds: auto
train:
  global_batch_size: auto
  epochs: auto
  lr: auto
  eval_on_start: true
  keep_checkpoints: 1
