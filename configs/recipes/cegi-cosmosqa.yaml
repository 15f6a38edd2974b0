# CEGI on CosmosQA, with the values of the paper's A.1.
model:
  backbone: FacebookAI/roberta-large
  head: cegi
  max_length: 256
  cegi:
    routing_iterations: 3
data:
  train: cosmosqa:train
  dev: cosmosqa:dev
evidence:
  sources: [textual, factual]
  textual:
    option_weight: 0.5
    model: {backbone: openai-community/gpt2, max_length: 40}
    data: {sentences: "omcs:train"}
    pretrain: {global_batch_size: 32, lr: 6.25e-5, max_steps: 100000, patience: 5}
    train: {global_batch_size: 32, lr: 6.25e-5, max_steps: 100000, patience: 5}
  factual:
    model: {backbone: openai-community/gpt2, max_length: 15}
    data: {train: "conceptnet100k:train", dev: "conceptnet100k:dev1"}
    train: {global_batch_size: 64, lr: 1e-5, max_steps: 100000, patience: 5}
train:
  global_batch_size: 24
  epochs: 5
  lr: 1e-5
  warmup_ratio: 0.1
