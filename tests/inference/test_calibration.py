import numpy as np
import pytest

from mcreason.inference.calibration import MAX_TEMPERATURE, MIN_TEMPERATURE, fit_temperature, tempered


def drawn(temperature, count=4000):
    """Questions of 2 to 5 options, whose labels follow the probabilities at that temperature."""
    rng = np.random.default_rng(0)
    truths = [rng.dirichlet(np.full(rng.integers(2, 6), 0.7)).tolist() for _ in range(count)]
    return [tempered(row, 1 / temperature) for row in truths], [rng.choice(len(row), p=row) for row in truths]


@pytest.mark.parametrize("temperature", [0.2, 1, 3])
def test_it_finds_the_true_temperature(temperature):
    assert fit_temperature(*drawn(temperature)) == pytest.approx(temperature, rel=0.07)


def test_it_is_bounded():
    assert fit_temperature(*drawn(0.01)) == pytest.approx(MIN_TEMPERATURE, rel=1e-3)
    assert fit_temperature([[1.0, 0.0]] * 100, [0] * 70 + [1] * 30) == pytest.approx(MAX_TEMPERATURE, rel=1e-3)


def test_it_stays_1_unless_clearly_above_chance():
    rows = [[0.97, 0.01, 0.01, 0.01]] * 100
    assert fit_temperature(rows, [0] * 33 + [1] * 67) == 1
    assert fit_temperature(rows, [0] * 45 + [1] * 55) > 3
    assert fit_temperature(rows[:3], [0] * 3) == 1


def test_a_perfect_dev_set_does_not_make_it_certain():
    temperature = fit_temperature([[0.7, 0.3]] * 18, [0] * 18)
    assert tempered([0.7, 0.3], temperature) == pytest.approx([0.95, 0.05], abs=1e-4)
