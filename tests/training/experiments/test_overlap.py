"""A search and a study show dev questions that were trained on, and keep the split that the user gave."""

import json
from pathlib import Path

import numpy as np
import pytest

from mcreason.data.datasets import everyday, logic
from mcreason.training.runs.answers import read_credits
from support import command, write_questions

pytestmark = pytest.mark.usefixtures("in_process")

TRAIN, NEW = list(logic.generate("train", 4)), list(everyday.generate("dev", 3))


@pytest.fixture
def job(job, tmp_path):
    job |= {"data.train": write_questions(tmp_path / "train.jsonl", TRAIN), "model.head": "plain", "train.max_steps": 1}
    return job | {"data.dev": write_questions(tmp_path / "dev.jsonl", TRAIN + NEW)}


def test_a_search_gives_both_figures(job):
    words = "search", *job.words(), "--trials", 1
    result = json.loads(command(*words, "--json"))
    unseen = np.mean(read_credits(job.folder / "trials/0000", "dev")[4:])
    assert (result["count"], result["seen_count"], result["unseen"]["count"]) == (7, 4, 3)
    assert (
        result["unseen"]["accuracy"] == pytest.approx(unseen) and result["unseen"]["expected_accuracy"] <= unseen + 1e-9
    )
    assert (
        f"4 of the 7 dev questions were also trained on, which flatters these scores. On the other 3: {unseen:.1%}"
        in command(*words)
    )


def test_a_study_gives_both_figures_for_each_variant_that_overlaps(job, tmp_path):
    other = write_questions(tmp_path / "other.jsonl", everyday.generate("train", 4))
    variants = {
        "some": {},
        "all": {"data.dev": str(job.settings["data.train"])},
        "none": {"data.train": str(other), "data.dev": "logic:dev"},
    }
    (design := tmp_path / "mine.yaml").write_text(
        json.dumps({"recipe": "quickstart", "seeds": [1], "variants": variants})
    )
    result = json.loads(command("study", design, *job.words()[1:], "--json"))
    unseen = 100 * np.mean(read_credits(Path(result["runs"][0]["folder"]), "dev")[4:])
    found = [(each["variant"], each["seen_count"], each["count"], each["unseen"]) for each in result["overlap"]]
    assert found == [("some", 4, 7, pytest.approx(unseen)), ("all", 4, 4, None)]
    assert "all: 4 of the 4 dev questions" in (job.folder / "mine.table.md").read_text()


def test_a_search_from_an_earlier_model_holds_out_only_what_that_never_saw(job, tmp_path):
    earlier = job.at("earlier")
    earlier.train()
    both = write_questions(tmp_path / "both.jsonl", [*TRAIN, *everyday.generate("train", 12)])
    job |= {"train.init_from": earlier.folder, "data.train": both, "data.dev": "null", "data.dev_fraction": 0.5}
    result = json.loads(command("search", *job.words(), "--trials", 1, "--json"))
    assert result["seen_count"] == 0 and result["count"] > 2
