title: "CEGI, Table 3: factual evidence on ConceptNet (our scorer is trained anew, so its score is not the paper's)"
recipe: cegi-cosmosqa
only: factual
settings: {evidence.factual.data.test: "conceptnet100k:test"}
variants:
  BERT: {evidence.factual.model.backbone: google-bert/bert-base-uncased}
  GPT2: {evidence.factual.model.backbone: openai-community/gpt2}
columns:
  PPL: stages.factual.perplexity
  score: stages.factual.bilinear_score
  N/T sro: stages.factual.novel_triples
  N/T o: stages.factual.novel_objects
paper:
  BERT: [4.89, 92.19, 65.32, 4.12]
  GPT2: [4.58, 93.89, 61.72, 3.90]
