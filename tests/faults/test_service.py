"""No acknowledged step is lost or applied twice, and damage is reported, never served."""

import contextlib
from functools import partial

import pytest

from tests.faults.campaign import Campaign, FollowedCampaign
from tests.faults.traps import points


def list_faults(campaign):
    loader_points = points("load", "store")
    return [
        *(partial(campaign.kill_at, each) for each in points("store", "step", "push", "commit")),
        *(partial(campaign.kill_while_starting, each) for each in [None, *points("start")]),
        *(partial(campaign.interrupt_load, "donor", each) for each in [None, *points("donor")]),
        *(partial(campaign.interrupt_load, "loader", each) for each in [None, *loader_points]),
        *[campaign.kill_at_random, campaign.cut_stream, campaign.flip_byte] * 4,
        *[campaign.fill_disk] * 2,
    ]


def run_rounds(campaign, faults, kills, check=lambda: None):
    while campaign.counts["kills"] <= kills:
        for fault in campaign.random.sample(faults, len(faults)):
            campaign.work(campaign.random.randrange(6))
            fault()
            check()
    print(dict(campaign.counts))


@pytest.mark.parametrize("memory", ["0", "1M"], ids=["in_memory", "streaming"])
def test_a_service_under_faults_equals_its_model(tmp_path, pytestconfig, memory):
    with contextlib.ExitStack() as stack:
        campaign = Campaign(
            tmp_path, pytestconfig.getoption("fault_seed"), stack, f"--memory={memory}"
        )
        run_rounds(campaign, list_faults(campaign), pytestconfig.getoption("kills"))


def test_so_does_its_replica(tmp_path, pytestconfig):
    with contextlib.ExitStack() as stack:
        campaign = FollowedCampaign(tmp_path, pytestconfig.getoption("fault_seed"), stack)
        faults = [
            *(partial(campaign.kill_replica, each) for each in [None, *points("store")]),
            *[campaign.kill_at_random] * 3,
            campaign.fill_disk,
        ]
        run_rounds(campaign, faults, pytestconfig.getoption("kills"), campaign.check_replica)
