"""A saved model's card: the README.md that the Hub shows."""

from pathlib import Path
from typing import Any

import yaml

from mcreason import __version__
from mcreason.common.files import atomic_write, read_json
from mcreason.common.markdown import markdown_table, markdown_text
from mcreason.inference.lineage import lineage
from mcreason.inference.scoring import span, table_rows, tie_note
from mcreason.modeling.config import MANIFEST
from mcreason.modeling.heads.registry import head_class
from mcreason.training.config.loading import DEFAULTS, flatten, to_tree
from mcreason.training.config.recipe import Recipe
from mcreason.training.runs.credits import record_credits, used_settings, without_folders, write_credits
from mcreason.training.runs.names import CROSS_VALIDATION

_NOT_OF_THE_MODEL = ("output", "evidence.shared", "train.report_to", "train.profile")


def write_card(folder: Path, recipe: Recipe, scores: dict[str, dict[str, Any]]) -> None:
    """Also writes `credits.json`, from which a model that starts from this one takes the data's terms."""
    run = Path(recipe.output).expanduser()
    used = used_settings(flatten(to_tree(recipe)))
    settings = {key: without_folders(value) for key, value in used.items() if key not in _NOT_OF_THE_MODEL}
    backbone = settings["model.backbone"]
    front = {"library_name": "mcreason", "pipeline_tag": "multiple-choice", "language": ["en"]}
    base = lineage(recipe.model.backbone) if recipe.model.pretrained else {}
    evidence = f", with {' and '.join(recipe.evidence.sources)} evidence" if recipe.evidence.sources else ""
    credits = record_credits(run, recipe)
    changed = {key: value for key, value in settings.items() if value != DEFAULTS[key] or key == "model.backbone"}
    blocks = [
        f"---\n{yaml.safe_dump(front | base)}---",
        f"# {markdown_text(head_class(recipe.model).title)} on {markdown_text(backbone)}",
        f"It answers multiple-choice questions, and was trained with mcreason {__version__}{evidence}.",
        "```sh\nmcreason predict MODEL questions.csv   # MODEL is this folder, or its name on the Hub\n```",
        *_corpus_note(recipe),
        "## Scores",
        *_score_blocks(scores, run, read_json(folder / MANIFEST)["temperature"]),
        "## Data",
        markdown_table([["setting", "name", "made and labelled by", "terms"], *credits]),
        "These terms, and the licences of the pretrained models, may limit what the model can be used for.",
        "## Recipe",
        "The settings that differ from mcreason's defaults, with each file by its name alone.",
        "\n".join(f"    {line}" for line in yaml.safe_dump(changed, sort_keys=False).splitlines()),
    ]
    write_credits(folder, credits)
    with atomic_write(folder / "README.md") as aside:
        aside.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _corpus_note(recipe: Recipe) -> list[str]:
    if "retrieved" not in recipe.evidence.sources:
        return []
    if recipe.evidence.retrieved.save_corpus:
        return ["It holds the sentences of its corpus."]
    return ["It holds no copy of its corpus. Unless that has a public name, give it by `--corpus PATH`."]


def _score_blocks(scores: dict[str, dict[str, Any]], run: Path, temperature: float) -> list[str]:
    if temperature != 1:  # it was fitted to the very answers that dev's calibration error would be measured on
        scores = scores | {"dev": {key: value for key, value in scores["dev"].items() if key != "calibration_error"}}
    blocks = [markdown_table(table_rows("", scores))] if scores else []
    blocks += [f"On {split}, {tie_note(each['tie_count'])}." for split, each in scores.items() if each.get("tie_count")]
    if "dev" in scores:
        blocks.append("Dev chose this model, so the figures on dev flatter it.")
    if (run / CROSS_VALIDATION).exists():
        estimate = read_json(run / CROSS_VALIDATION)
        blocks.append(
            f"In {len(estimate['folds'])}-fold cross-validation on its {estimate['count']} training questions, the "
            f"same recipe scored {estimate['accuracy']:.1%} (95% interval {span(estimate['interval'])}; majority "
            f"{estimate['majority_accuracy']:.1%})."
        )
    return [*(blocks or ["It was not scored: the run had no dev questions."]), _calibration(scores, temperature)]


def _calibration(scores: dict[str, dict[str, Any]], temperature: float) -> str:
    if temperature == 1:
        return "No temperature was fitted, so its probabilities are not calibrated."
    check = "The test row shows" if "test" in scores else "No other questions were used to measure"
    return f"A temperature of {temperature:.2f} was fitted on dev. {check} how well that calibrates it."
