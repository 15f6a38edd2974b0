# The paper gives the whole model twice, with two figures. Here both rows come from the same runs.
title: "CEGI, Table 5: ablations on CosmosQA"
recipe: cegi-cosmosqa
variants:
  no evidence: {evidence.sources: []}
  textual: {evidence.sources: [textual]}
  factual: {evidence.sources: [factual]}
  textual and factual: {}
  no capsules: {model.cegi.capsule: false}
  capsules: {}
columns: {dev: dev_accuracy}
paper:
  no evidence: [82.1]
  textual: [82.4]
  factual: [82.5]
  textual and factual: [83.2]
  no capsules: [81.8]
  capsules: [83.1]
