title: "CEGI, Table 1: accuracy on CosmosQA"
recipe: cegi-cosmosqa
settings: {data.test: "cosmosqa:test"}
variants:
  CEGI (T+F): {}
columns: {dev: dev_accuracy, test: leaderboard}
paper:
  CEGI (T+F): [83.8, 83.6]
