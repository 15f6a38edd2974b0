title: "DaGATN, Table 5: ablations"
variants:
  DeBERTa: {model.head: plain}
  DGCN without position: {model.dagatn.graph: convolution, model.dagatn.position: false}
  DGAT without position: {model.dagatn.position: false}
  DGCN with position: {model.dagatn.graph: convolution}
  DaGATN: {}
parts:
  ReClor:
    recipe: dagatn-reclor
    settings: {data.test: "reclor:test"}
    columns: {dev: dev_accuracy, test: leaderboard, easy: leaderboard, hard: leaderboard}
    paper:
      DeBERTa: [72.60, 71.00, 83.41, 61.25]
      DGCN without position: [76.00, 72.19, 83.80, 63.10]
      DGAT without position: [74.20, 73.40, 84.09, 65.00]
      DGCN with position: [76.30, 72.54, 83.61, 61.90]
      DaGATN: [74.60, 74.30, 85.22, 65.71]
  LogiQA:
    recipe: dagatn-logiqa
    settings: {data.test: "logiqa:test"}
    columns: {dev: dev_accuracy, test: test_accuracy}
    paper:
      DeBERTa: [44.40, 41.50]
      DGCN without position: [43.62, 42.71]
      DGAT without position: [44.90, 44.25]
      DGCN with position: [43.40, 43.20]
      DaGATN: [44.71, 44.50]
