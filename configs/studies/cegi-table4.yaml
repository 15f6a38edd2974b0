title: "CEGI, Table 4: accuracy on CommonsenseQA"
recipe: cegi-commonsenseqa
variants:
  RoBERTa + T: {evidence.sources: [textual]}
  RoBERTa + F: {evidence.sources: [factual]}
  RoBERTa + (T+F): {}
columns: {dev: dev_accuracy}
paper:
  RoBERTa + T: [78.8]
  RoBERTa + F: [77.6]
  RoBERTa + (T+F): [79.1]
