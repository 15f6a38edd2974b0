"""Temperature scaling. It works on probabilities, so it treats capsule lengths as it does logits."""

from collections.abc import Sequence

import numpy as np

from mcreason.inference.ties import credit

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.1, 10.0
SIGNIFICANCE_LEVEL = 0.01
"""Dev accuracy must beat guessing with a p-value under this, or the temperature stays 1."""


def tempered(probabilities: list[float], temperature: float) -> list[float]:
    if temperature == 1:
        return probabilities
    powers = (np.array(probabilities) / max(probabilities)) ** (1 / temperature)
    return (powers / powers.sum()).tolist()


def fit_temperature(rows: Sequence[Sequence[float]], labels: Sequence[int]) -> float:
    """The one with the least cross-entropy, or 1 unless the accuracy is clearly above chance."""
    from scipy import optimize, special, stats

    counts = np.array([len(row) for row in rows])
    right = int(sum(credit(row, label) for row, label in zip(rows, labels, strict=True)))
    if stats.binomtest(right, len(rows), float(np.mean(1 / counts)), alternative="greater").pvalue > SIGNIFICANCE_LEVEL:
        return 1.0
    real = np.arange(counts.max()) < counts[:, None]
    logits = np.zeros(real.shape)
    logits[real] = np.log(np.concatenate(rows).clip(min=1e-45))
    # Platt's targets: n right answers justify a confidence of (n + 1) / (n + 2), and no more.
    doubt = 1 / (len(rows) + 2)
    targets = real * doubt / (counts[:, None] - 1)
    targets[np.arange(len(rows)), labels] = 1 - doubt

    def loss(sharpness: float) -> float:
        scaled = sharpness * logits
        return float((special.logsumexp(np.where(real, scaled, -np.inf), 1) - (targets * scaled).sum(1)).mean())

    bounds = 1 / MAX_TEMPERATURE, 1 / MIN_TEMPERATURE
    return 1 / float(optimize.minimize_scalar(loss, bounds=bounds, method="bounded").x)
