"""The schedules, whose epochs count from 1."""

import numpy as np
import pytest

from autoencodertoolkit import utils


def test_a_rate_lasts_through_its_epoch_and_the_last_for_ever():
    assert [utils.step_scheduler(epoch, [3, 1], [0.1, 0.5]) for epoch in range(1, 6)] == [0.5, 0.1, 0.1, 0.1, 0.1]


def test_beta_rises_and_then_rests_in_each_cycle():
    betas = [utils.cycle_anneal(epoch, 8, 2, βmin=1, βmax=3, T=np.float32) for epoch in range(1, 9)]
    assert betas == pytest.approx([1, 2, 3, 3] * 2)
    assert {type(beta) for beta in betas} == {np.float32}
