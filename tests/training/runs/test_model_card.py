import pytest

from mcreason.training import run


@pytest.mark.parametrize(
    ("temperature", "test", "claim"),
    [
        (1.0, None, "No temperature was fitted, so its probabilities are not calibrated."),
        (2.0, None, "A temperature of 2.00 was fitted on dev. No other questions were used to measure"),
        (2.0, "logic:test", "A temperature of 2.00 was fitted on dev. The test row shows"),
    ],
)
def test_it_claims_no_calibration_that_was_not_measured(job, monkeypatch, temperature, test, claim):
    monkeypatch.setattr(run, "fit_temperature", lambda rows, labels: temperature)
    (job | {"model.head": "plain", "train.max_steps": 1, "data.test": test}).train()
    card = (job.folder / "model/README.md").read_text()
    assert claim in card
    unmeasured = [line.split()[1] for line in card.splitlines() if "not measured" in line]
    assert unmeasured == ([] if temperature == 1 else ["dev"])
