"""The names in the folder of a run, a search and a study. docs/runs.md and docs/searching.md describe the files."""

from mcreason.inference.locate import START as START

RECORD, CONFIG, SUMMARY, LOCK = "run.json", "config.yaml", "summary.json", ".lock"
SEARCH, STUDY, BEST_RECIPE = "search.json", "study.json", "best.yaml"
SEARCH_RESULT = "result.json"
