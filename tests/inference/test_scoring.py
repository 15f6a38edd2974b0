import csv
import io
import json

import pytest
from scipy.stats import binomtest
from statsmodels.stats.proportion import proportion_confint

import mcreason
from mcreason.inference import scoring
from mcreason.inference.calibration import fit_temperature
from mcreason.training.experiments import comparison
from support import command

TIES = "question,A,B,C,answer\nWhich rune is first?,ᚠ,ᚢ,ᚦ,A\nWhich rune is second?,ᚢ,ᚦ,ᚠ,A\n"
"""A tiny model's tokenizer has one unknown token for all three options."""


def test_scores_on_a_known_case():
    scores = scoring.scores([[0.95, 0.05]] * 4 + [[0.45, 0.55]] * 6, [0, 0, 0, 1] + [1] * 6)
    assert scores.pop("interval") == pytest.approx(proportion_confint(9, 10, method="wilson"))
    error = 0.4 * (0.95 - 0.75) + 0.6 * (1 - 0.55)
    expected = {"accuracy": 0.9, "majority_accuracy": 0.7, "calibration_error": error, "count": 10, "tie_count": 0}
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("right", [0, 2.5, 7])
def test_the_interval_is_wilsons(right):
    assert scoring.interval(right, 7) == pytest.approx(proportion_confint(right, 7, method="wilson"))


def test_a_tie_among_k_options_scores_one_in_k():
    rows = [[0.25] * 4, [0.4, 0.4, 0.2], [0.4, 0.4, 0.2], [0.4, 0.4, 0.2], [0.6, 0.2, 0.2]]
    scores = scoring.scores(rows, [0, 0, 1, 2, 0])
    assert (scores["accuracy"], scores["tie_count"]) == (pytest.approx((1 / 4 + 1 / 2 + 1 / 2 + 0 + 1) / 5), 4)
    assert fit_temperature([[0.5, 0.5]] * 99 + [[0.9, 0.1]], [0] * 100) == 1


def test_a_model_that_always_ties_is_no_better_than_one_that_guesses():
    tying = [comparison.AnswerRow(str(number), 0, [0.25] * 4) for number in range(400)]
    guessing = [row._replace(probabilities=[float(n % 4 == at) for at in range(4)]) for n, row in enumerate(tying)]
    result = comparison.compare(["tying", "guessing"], [tying, guessing])
    assert (result["pairs"][0]["difference"], result["pairs"][0]["p_value"]) == (0, 1)
    assert "tying: 400 tied exactly" in comparison.render(result, 0)
    for counts in (0, 5), (12, 3), (40, 41):
        assert comparison.mcnemar(*counts) == pytest.approx(binomtest(counts[0], sum(counts)).pvalue)


def test_training_accuracy_counts_ties_alike(reader_on):
    reader = reader_on("bert", head="plain")
    questions = [mcreason.Question("", "", "Which?", options, 0) for options in (("ᚠ", "ᚢ", "ᚦ"), ("ᚠ", "ᚢ"))]
    reader(reader.collate(list(map(reader.featurizer(), questions))))
    assert reader.num_correct.item() == pytest.approx(1 / 3 + 1 / 2)


def test_no_command_counts_a_tie_as_right(job, tmp_path):
    (file := tmp_path / "ties.csv").write_text(TIES, encoding="utf-8")
    job |= {"model.head": "plain", "train.max_steps": 1, "data.dev": file, "data.test": file}
    printed, summary = command("train", *job.words()), job.summary()
    assert printed.count("accuracy 33.3% (majority baseline 100.0%, 2 questions); 2 tied exactly") == 2
    assert summary["dev_tie_count"] == summary["test_tie_count"] == 2
    assert "On test, 2 tied exactly" in (job.folder / "model/README.md").read_text()
    scores = json.loads(command("evaluate", job.folder, file, "--json"))
    assert (scores["accuracy"], scores["tie_count"]) == (pytest.approx(1 / 3), 2)
    rows = csv.DictReader(io.StringIO(command("predict", job.folder, file, "--keep-columns")))
    assert [row["is_right"] for row in rows] == ["tie", "tie"]
    page = mcreason.load(job.folder).explain(file, only="wrong")
    assert page.html.count("Tied: no single answer") == 2
    (many := tmp_path / "many.csv").write_text(TIES + 30 * TIES.partition("\n")[2], encoding="utf-8")
    with pytest.raises(mcreason.UserError, match="cannot be reached"):
        mcreason.load(job.folder, target_accuracy=0.6, held_out=many)
