"""The ratio of two commands' times, from pairs of runs, tested as the pairs come in."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt

import numpy as np
from scipy.special import stdtrit

FEWEST_PAIRS = 4
_LOOKS = (6, 10, 16, 24, 40, 64, 100, 160, 250, 400, 640, 1_000, 2_500, 10_000)
_ALPHA, _TRIMMED = 0.05, 0.15
# Every look is another chance to be wrong, so they share the 5%. The end has its own part.
_AT_THE_END = _ALPHA / 4


def is_a_look(pairs: int) -> bool:
    return pairs in _LOOKS


def ratio_interval(logs: Sequence[float], is_last: bool) -> tuple[float, float, float]:
    """Yuen's trimmed mean of the logarithms of the ratios, and its interval, as ratios."""
    count, ordered = len(logs), np.sort(logs)
    cut = int(_TRIMMED * count)
    kept = ordered[cut : count - cut]
    error = np.clip(ordered, kept[0], kept[-1]).std(ddof=1) * sqrt(count) / len(kept)
    alpha = _AT_THE_END
    if not is_last:
        alpha = (_ALPHA - _AT_THE_END) / 5 * 0.8 ** _LOOKS.index(count)
    reach = -stdtrit(len(kept) - 1, alpha / 2) * error
    middle, low, high = np.exp(kept.mean() + np.array([0, -reach, reach])).tolist()
    return middle, low, high
