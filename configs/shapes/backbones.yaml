# The architectures of the shipped recipes' backbones, so that `plan` and `bench` need no network.
microsoft/deberta-xlarge-mnli:
  model_type: deberta
  num_hidden_layers: 48
  hidden_size: 1024
  num_attention_heads: 16
  intermediate_size: 4096
  vocab_size: 50265
  relative_attention: true
  pos_att_type: [c2p, p2c]
  position_biased_input: false
  type_vocab_size: 0
  max_relative_positions: -1
  layer_norm_eps: 1.0e-07
  label2id: {CONTRADICTION: 0, NEUTRAL: 1, ENTAILMENT: 2}
  id2label: {0: CONTRADICTION, 1: NEUTRAL, 2: ENTAILMENT}
cross-encoder/nli-deberta-v3-xsmall:
  model_type: deberta-v2
  num_hidden_layers: 12
  hidden_size: 384
  num_attention_heads: 6
  intermediate_size: 1536
  vocab_size: 128100
  relative_attention: true
  pos_att_type: [c2p, p2c]
  position_biased_input: false
  type_vocab_size: 0
  max_relative_positions: -1
  layer_norm_eps: 1.0e-07
  position_buckets: 256
  share_att_key: true
  norm_rel_ebd: layer_norm
  label2id: {contradiction: 0, entailment: 1, neutral: 2}
  id2label: {0: contradiction, 1: entailment, 2: neutral}
MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli:
  model_type: deberta-v2
  num_hidden_layers: 24
  hidden_size: 1024
  num_attention_heads: 16
  intermediate_size: 4096
  vocab_size: 128100
  relative_attention: true
  pos_att_type: [c2p, p2c]
  position_biased_input: false
  type_vocab_size: 0
  max_relative_positions: -1
  layer_norm_eps: 1.0e-07
  position_buckets: 256
  share_att_key: true
  norm_rel_ebd: layer_norm
  label2id: {entailment: 0, neutral: 1, contradiction: 2}
  id2label: {0: entailment, 1: neutral, 2: contradiction}
FacebookAI/roberta-large: {model_type: roberta, num_hidden_layers: 24, hidden_size: 1024,
  num_attention_heads: 16, intermediate_size: 4096, vocab_size: 50265, max_position_embeddings: 514,
  type_vocab_size: 1}
openai-community/gpt2: {model_type: gpt2, n_layer: 12}
distilbert/distilgpt2: {model_type: gpt2, n_layer: 6}
