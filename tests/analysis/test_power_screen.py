"""The quick check that a sample is large enough never overrules statsmodels."""

import numpy as np
import pytest

from pytest_recprompt.analysis.stats.bounds import has_power, users_to_show


@pytest.mark.parametrize("users", [5, 30, 31, 100, 1000])
def test_a_sample_that_has_power_needs_no_more_users(users):
    changes = np.random.default_rng(0).normal(0, 0.3, users)
    edge = 2.49 * 0.3 / np.sqrt(users)
    sizes = [size for size in np.linspace(0.7, 1.5, 40) * edge if has_power(size, changes, 0.05)]
    assert bool(sizes) == (users >= 30)
    assert all(users_to_show(size, changes, 0.05) <= users for size in sizes[:3])
