# Only ReClor's leaderboard has the test labels. These are Table 3's runs: give both studies the same output.
title: "DaGATN, Table 4: accuracy on ReClor's test set, by type of reasoning"
recipe: dagatn-reclor
settings: {data.test: "reclor:test"}
variants:
  DeBERTa: {model.head: plain}
  DaGATN: {}
columns: {
  test: &blank leaderboard, NA: *blank, SA: *blank, S: *blank, W: *blank, E: *blank, I: *blank, CMP: *blank, MSS: *blank,
  ER: *blank, P: *blank, D: *blank, T: *blank, R: *blank, IF: *blank, MF: *blank, MS: *blank, O: *blank,
}
paper:
  DeBERTa: [71.00, 77.19, 73.33, 68.09, 63.72, 67.92, 54.35, 88.89, 71.43,
            66.67, 72.31, 70.00, 86.11, 68.75, 76.07, 58.06, 76.67, 68.49]
  DaGATN: [74.30, 84.21, 70.00, 78.72, 66.37, 84.61, 56.52, 86.11, 78.57,
           72.61, 78.46, 70.00, 86.11, 65.62, 70.94, 74.19, 83.33, 67.12]
