"""Joules and airtime against sums done by hand."""

import numpy as np
import pytest

import orchestrator
from node_agent.errors import InputError
from orchestrator.scenario.devices import PROFILES, DeviceSpec

DEVICE = {
    "frame_bytes": 16,
    "frame_overhead_bytes": 10,
    "bit_rate": 8000,
    "awake_w": 1.0,
    "asleep_w": 0.1,
    "sending_w": 5.0,
    "listening_w": 2.0,
    "round_s": 2.0,
}
AIRTIME_S = (40 + 3 * 10) / 1000  # a header and four values make 40 bytes, which take three frames


def run(device, name="atc-lms", rounds=50, **faults):
    scenario = {"rounds": rounds, "network": {"kind": "ring", "nodes": 5}, "problem": {"kind": "linear"}}
    return orchestrator.run(scenario | {"device": device, "faults": faults, "algorithms": [{"name": name}]})[
        0
    ]


def test_a_radio_that_always_listens_pays_extra_only_to_send():
    result = run(DEVICE)
    assert result.airtime_s == pytest.approx(250 * AIRTIME_S)
    assert result.details.nodes["joules"] == pytest.approx([50 * (2 * 3.0 + AIRTIME_S * 3.0)] * 5)
    assert result.history["joules"][-1] == pytest.approx(result.joules)


def test_a_slotted_radio_pays_for_what_it_sends_and_hears():
    slotted = DEVICE | {"window_s": 0}
    assert run(slotted).joules == pytest.approx(250 * (0.2 + AIRTIME_S * (5.9 + 2 * 2.9)))
    assert run(slotted, link_loss=1.0).joules == pytest.approx(250 * (0.2 + AIRTIME_S * 5.9))
    assert run(slotted, "local-lms").joules == pytest.approx(250 * 0.2)


def test_a_message_to_one_node_is_heard_by_one():
    result = run(DEVICE | {"window_s": 0}, "incremental-lms")
    assert result.joules == pytest.approx(250 * 0.2 + result.airtime_s * (5.9 + 2.9))


def test_sleep_and_the_listening_window():
    result = run(DEVICE | {"window_s": 0.5}, "local-lms", duty_cycle={"period": 5, "awake": 2})
    assert result.joules == pytest.approx(5 * (20 * (0.5 * 3.0 + 1.5 * 0.1) + 30 * 0.2))


def test_a_drained_node_dies_and_sets_the_lifetime():
    result = run(DEVICE, "local-lms", nodes=[{"ids": [1], "battery_j": 59}, {"ids": [3], "battery_j": 200}])
    assert result.lifetime_s == 20
    assert result.details.nodes["alive"] == [True, False, True, False, True]
    assert result.details.nodes["joules"] == pytest.approx([300, 60, 300, 204, 300])
    assert sorted(result.node_estimates) == ["0", "2", "4"]


def test_a_run_stalls_when_every_battery_is_empty():
    result = run(DEVICE | {"battery_j": 100})
    assert (result.status, result.lifetime_s) == ("stalled", 34)
    assert np.isfinite(result.metrics["msd_db"])


@pytest.mark.parametrize("profile", PROFILES)
def test_on_every_profile_talking_costs_more_than_silence(profile):
    device = {"profile": profile}
    assert run(device, "local-lms").joules < run(device, bits=8).joules < run(device).joules


def test_users_figures_replace_a_profiles():
    device = DeviceSpec(profile="lora", bit_rate=293.0).resolve()
    assert (device.bit_rate, device.sending_w) == (293.0, PROFILES["lora"].sending_w)
    assert DeviceSpec(profile="pi-zero", round_s=5.0).resolve().window_s == 5.0


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ({"profile": "lorra"}, "did you mean 'lora'"),
        ({"bit_rate": 100}, "give a profile .* or else also frame_bytes"),
        ({"profile": "mote", "awake_w": -1}, "device.awake_w"),
        ({"profile": "mote", "window_s": 3}, "window_s is 3, but a round lasts 1 s"),
    ],
)
def test_bad_devices(device, message):
    with pytest.raises(InputError, match=message):
        run(device)
