title: "CEGI, Table 2: textual evidence on CosmosQA"
recipe: cegi-cosmosqa
only: textual
variants:
  BERT: {evidence.textual.model.backbone: google-bert/bert-base-uncased}
  GPT2: {evidence.textual.model.backbone: openai-community/gpt2}
columns:
  BLEU-2: stages.textual.bleu_2
  BLEU-3: stages.textual.bleu_3
  PPL: stages.textual.dev_perplexity
  Self-BLEU-2: stages.textual.self_bleu_2
  Self-BLEU-3: stages.textual.self_bleu_3
paper:
  BERT: [40.8, 32.2, 153.8, 30.5, 14.7]
  GPT2: [39.8, 33.5, 126.7, 34.2, 16.6]
