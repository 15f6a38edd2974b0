title: "DaGATN, Table 3: accuracy against the baseline"
variants:
  DeBERTa: {model.head: plain}
  DaGATN: {}
parts:
  ReClor:
    recipe: dagatn-reclor
    settings: {data.test: "reclor:test"}
    columns: {dev: dev_accuracy, test: leaderboard, easy: leaderboard, hard: leaderboard}
    paper:
      DeBERTa: [72.60, 71.00, 83.41, 61.25]
      DaGATN: [74.60, 74.30, 85.22, 65.71]
  LogiQA:
    recipe: dagatn-logiqa
    settings: {data.test: "logiqa:test"}
    columns: {dev: dev_accuracy, test: test_accuracy}
    paper:
      DeBERTa: [44.40, 41.50]
      DaGATN: [44.71, 44.50]
