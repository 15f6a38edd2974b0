"""The names in the folder of a run, a search and a study. docs/runs.md and docs/searching.md describe the files."""

from mcreason.inference import locate

# Answering needs these too, and imports nothing from training.
MODEL, CHECKPOINTS, STEPS, EVIDENCE = locate.MODEL, locate.CHECKPOINTS, locate.STEPS, locate.EVIDENCE
RECORD, CONFIG, START, TRIALS = locate.RUN_RECORD, locate.RUN_CONFIG, locate.START, locate.TRIALS
DEV_PREDICTIONS, FOLD_PREDICTIONS = locate.DEV_PREDICTIONS, locate.FOLD_PREDICTIONS

SUMMARY, LOCK, TEST_PREDICTIONS = "summary.json", ".lock", "test_predictions.jsonl"
FOLDS, CROSS_VALIDATION, UNTRAINED, PROFILE = "folds", "cross_validation.json", "untrained.json", "profile"
SEARCH, STUDY, BEST_RECIPE = "search.json", "study.json", "best.yaml"
SEARCH_RESULT, AUDIT = "result.json", "audit.json"
