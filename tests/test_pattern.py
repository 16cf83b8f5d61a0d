import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.analysis.steps.pattern import find_repetition

LAYER = list(range(10, 22))


def period(keys):
    found = find_repetition(np.array(keys, np.int64), np.ones(len(keys), np.int64))
    return found and found.period


def shortest_period(step):
    return next(p for p in range(1, len(step) + 1) if step == step[p:] + step[:p])


@given(
    st.lists(st.integers(0, 30), max_size=20),
    st.lists(st.integers(0, 5), min_size=1, max_size=25),
    st.integers(40, 80),
    st.lists(st.integers(0, 30), max_size=5),
)
def test_a_step_is_found_between_set_up_and_tear_down(before, step, steps, after):
    assert period(before + step * steps + after) == shortest_period(step)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        pytest.param([7] * 300 + [1, *LAYER * 32, 2] * 5, 386, id="a model, not its layers"),
        pytest.param([1, *[2] * 40, 3] * 50, 42, id="a solver's step, not its sweeps"),
        pytest.param([*[1, 2] * 100, 3] * 10, 2, id="a stencil with a check now and then"),
        pytest.param([*[1] * 30, *[2] * 30] * 20, 60, id="two long runs"),
        pytest.param([1, 2], None, id="too short"),
    ],
)
def test_nested_patterns(keys, expected):
    assert period(keys) == expected


def test_a_rare_extra_kernel_does_not_hide_the_step_and_noise_has_none():
    dice = random.Random(0)
    assert (
        period([key for _ in range(2000) for key in [1, 2, 3, 4][: 3 + (dice.random() < 0.05)]])
        == 3
    )
    assert period([dice.randrange(5) for _ in range(3000)]) is None
