"""Random mixes of every fault. None may end on a wrong answer, and none may fail to converge."""

import pytest

from tests.node_agent.cooperation import campaign


@pytest.mark.parametrize("seed", range(16))
def test_a_slice_of_the_campaign(seed, tmp_path):
    campaign.check(campaign.draw(seed, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 2000, 100))
def test_the_whole_campaign(first, tmp_path):
    for seed in range(first, first + 100):
        campaign.check(campaign.draw(seed, tmp_path))
