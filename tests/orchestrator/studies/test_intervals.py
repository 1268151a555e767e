import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from orchestrator.studies.intervals import difference, interval

samples = st.tuples(st.integers(0, 2**32), st.integers(2, 40), st.sampled_from([0.8, 0.95, 0.99]))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(samples)
def test_intervals_are_students(sample):
    seed, trials, confidence = sample
    one, other = np.random.default_rng(seed).normal(1e3, 2, (2, trials))
    own = interval("bytes", one.tolist(), confidence)
    paired = difference("bytes", one.tolist(), other.tolist(), confidence)
    assert (own.low, own.high) == pytest.approx(stats.ttest_1samp(one, 0).confidence_interval(confidence))
    expected = stats.ttest_rel(one, other).confidence_interval(confidence)
    assert (paired.low, paired.high) == pytest.approx(expected, abs=1e-9)


def test_decibels_are_averaged_as_powers_and_their_interval_covers_the_truth():
    assert interval("msd_db", [-10, -20]).mean == pytest.approx(10 * np.log10(0.055))
    powers = np.random.default_rng(1).chisquare(4, (1000, 30)) / 4
    found = [interval("msd_db", (10 * np.log10(row)).tolist()) for row in powers]
    assert 0.92 < np.mean([one.low < 0 < one.high for one in found]) < 0.97


def test_pairing_cancels_the_luck_that_two_algorithms_share():
    luck = np.random.default_rng(2).normal(-30, 5, 10)
    paired = difference("msd_db", (luck + 0.1).tolist(), luck.tolist())
    assert (paired.mean, paired.margin) == pytest.approx((0.1, 0), abs=1e-9)
    assert interval("msd_db", luck.tolist()).margin > 1


def test_only_measured_trials_count_and_one_gives_no_interval():
    assert interval("joules", [None, None]) is None
    lone = interval("joules", [None, 3.0])
    assert (lone.mean, lone.low, lone.trials) == (3.0, None, 1)
    assert difference("joules", [1.0, None, 5.0], [None, 2.0, 1.0]).mean == 4.0
