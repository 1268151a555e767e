"""One node's screening and window, with no network."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.data.baseline import NetworkModel
from node_agent.data.feed import Feed
from node_agent.data.plan import StreamPlan
from node_agent.data.summary import Summary
from node_agent.data.window import BlockSums


def noise(count, mean=22.0, spread=1.0, seed=0):
    return (mean + spread * np.random.default_rng(seed).standard_normal(count)).tolist()


def fed(values, **plan):
    """One reading a second. Returns the feed, its alerts and the marks."""
    rows = np.array(values).reshape(len(values), -1)
    feed, alerts, marks = Feed(StreamPlan(**plan), ["t", "u", "v"][: rows.shape[1]]), [], []
    for time, row in enumerate(rows.tolist()):
        alerts += feed.push(time, row) + feed.advance(time)
        marks.append(feed.mark)
    return feed, alerts, marks


def learnt(feed):
    return feed.window.rows[:, 0].tolist()


@pytest.mark.parametrize("place", [0, 1, 5, 1500])
@pytest.mark.parametrize("garbage", [4294967295, 65535, -9999, 1e308, -1e308, math.nan, math.inf, 3.7e9])
def test_garbage_is_named_and_left_out_wherever_it_comes(garbage, place):
    clean = noise(1600)
    feed, alerts, _ = fed([*clean[:place], garbage, *clean[place:]])
    assert learnt(feed) == clean
    assert [(alert.time, alert.column) for alert in alerts] == [(place, "t")]


def test_an_unplugged_probe_is_invalid_but_an_honest_999_is_not():
    assert [alert.kind for alert in fed([*noise(100), -127, 85])[1]] == ["invalid", "invalid"]
    pressures = np.round(noise(300, 999, 2)).tolist()
    assert 999 in pressures
    assert learnt(fed([999, *pressures])[0]) == [999, *pressures]


def test_a_probe_that_is_unplugged_from_the_start_is_invalid_unless_its_range_allows_that():
    after = noise(50)
    assert learnt(fed([*[-127] * 40, *after])[0]) == after
    assert learnt(fed([-200] * 40, valid={"t": (-500, 0)})[0]) == [-200] * 40


def test_a_signal_may_pass_through_a_code():
    values = [*[0.0] * 100, *np.arange(17.0, 900, 17)]
    assert 85 in values
    assert learnt(fed(values)[0]) == values


@pytest.mark.parametrize("places", [[0], [6], [15], [3, 9]])
def test_a_spike_among_the_first_readings_is_taken_back_and_hides_no_later_one(places):
    values, spikes = np.array(noise(400, 15, 0.5)), [*places, 100, 200, 300]
    values[spikes] += [45] * len(places) + [30] * 3
    feed, alerts, _ = fed(values)
    assert [(alert.time, alert.kind) for alert in alerts] == [(place, "anomaly") for place in spikes]
    assert learnt(feed) == np.delete(values, spikes).tolist()


@pytest.mark.parametrize("onset", range(12, 20))
def test_a_step_among_the_first_readings_is_no_spike(onset):
    values = [*noise(onset, 15, 0.5), *noise(100, 60, 0.5, seed=1)]
    assert learnt(fed(values)[0]) == values


@pytest.mark.parametrize(("length", "lost"), [(1, 8), (2, 4), (10, 20)])
def test_short_runs_are_learnt_from_the_third_but_lone_spikes_never(length, lost):
    running = np.arange(4000) % 480 >= 480 - length
    values = np.where(running, noise(4000, 2000, 60), noise(4000, 50, 3, seed=1))
    assert learnt(fed(values)[0]) == np.delete(values, running.nonzero()[0][:lost]).tolist()


def test_a_reading_outside_its_valid_range_is_never_learnt():
    feed, alerts, _ = fed([[1, 5], [1, 11], [1, 6]], valid={"u": (0, 10)}, screen=False)
    assert feed.window.rows.tolist() == [[1, 5], [1, 6]]
    assert [(alert.kind, alert.column) for alert in alerts] == [("invalid", "u")]


@pytest.mark.parametrize("value", [122.153, 3.0, 25.1])
def test_a_stuck_sensor_is_named_within_20_readings_and_its_whole_run_taken_back(value):
    before, after = noise(500, 24.9), noise(50, 24.9, seed=1)
    feed, alerts, _ = fed([*before, *[value] * 600, *after])
    assert learnt(feed) == before + after
    (stuck,) = [alert for alert in alerts if alert.kind == "stuck"]
    assert 500 < stuck.time < 520
    assert not feed.stuck


@pytest.mark.parametrize(
    "values",
    [
        [20.0] * 300,
        [10.0] * 100 + [30.0] * 100,
        np.round(np.array(noise(2000, 20.1, 0.2)) * 2) / 2,  # a coarse sensor
        [*np.round(20 + 9 * np.sin(np.arange(300) / 8)), *[17.0] * 700, 18.0],  # whose quantity comes to rest
        [*np.abs(noise(100, 0)), *[0.0] * 200, *np.abs(noise(100, 0, seed=1))],  # a dry spell
        [*np.cumsum(np.abs(noise(120, 0.1, 0.03))).round(2).tolist(), *[12.37] * 170],  # a meter at night
        np.maximum(400, 380 + 700 * np.sin(np.arange(600) / 46) + noise(600, 0, 8)).round(),  # CO₂'s floor
    ],
)
def test_a_sensor_that_rightly_repeats_itself_is_learnt_in_full(values):
    feed, alerts, _ = fed(values)
    assert learnt(feed) == list(values)
    assert not alerts


def wandering(count, level, step, seed=0):
    return (level + np.cumsum(noise(count, 0, step, seed))).tolist()


@pytest.mark.parametrize("running", [noise(300, 500, 5), wandering(300, 130, 0.3), noise(300, -48, 1)])
@pytest.mark.parametrize("standby", [0.0, 0.01])
def test_a_machine_that_is_switched_off_is_learnt_in_full_and_never_called_stuck(running, standby):
    off = [standby * running[0]]
    values = [*running, *off * 400, *running, *off * 100]
    feed, alerts, _ = fed(values)
    assert learnt(feed) == values
    assert {alert.kind for alert in alerts} == {"anomaly"}


@pytest.mark.parametrize("before", [wandering(300, 22, 0.02), noise(300, 1013, 0.5)])
def test_a_sensor_that_falls_to_0_is_stuck_where_the_network_is_nowhere_near_it(before):
    feed, _, _ = fed(before)
    feed.state.screen.model = NetworkModel(spread=np.array([2.0]), mean=np.array([before[0]]))
    alerts = [alert for time in range(300, 400) for alert in feed.push(time, [0.0])]
    assert [alert.time for alert in alerts if alert.kind == "stuck"] == [315]
    assert learnt(feed) == before


@pytest.mark.parametrize(("columns", "shift", "within"), [(1, 0.0, 800), (1, 0.5, 40), (3, 0.0, 70)])
def test_a_coarse_sensor_that_freezes_is_named_in_the_end(columns, shift, within):
    rows = np.round([wandering(400, 22, 0.01, seed) for seed in range(columns)], 2).T
    _, alerts, _ = fed([*rows, *[rows[-1] + shift] * 1000])
    (stuck,) = [alert for alert in alerts if alert.kind == "stuck"]
    assert 400 < stuck.time < 400 + within


def test_in_a_smooth_signal_a_small_spike_is_found_and_a_small_step_learnt():
    values = 5 * np.sin(np.arange(700) / 20) + noise(700, 0, 0.05)
    values[408] -= 10
    values[600:] += 10
    feed, alerts, _ = fed(values)
    assert [alert.time for alert in alerts] == [408, 600, 601]
    assert learnt(feed) == np.delete(values, 408).tolist()


def test_a_spike_is_held_out_unless_screening_is_off():
    values = [*noise(200), 40.0, *noise(20, seed=1)]
    for screen in (True, False):
        feed, (alert,), _ = fed(values, screen=screen)
        assert (alert.kind, alert.time, 40.0 in learnt(feed)) == ("anomaly", 200, not screen)
        assert alert.score == pytest.approx(18, rel=0.15)


def test_a_reading_that_breaks_the_columns_relation_is_an_anomaly():
    first = np.array(noise(400, 0))
    rows = np.column_stack([first, 2 * first + noise(400, 0, 0.05, seed=1)]).tolist()
    assert [alert.time for alert in fed([*rows, [1.0, -1.0]])[1]] == [400]


@pytest.mark.parametrize("after", [noise(400, 60, seed=1), noise(400, 3000, 500, seed=1)])
def test_a_lasting_change_is_accepted_with_the_readings_that_waited(after):
    feed, alerts, _ = fed([*noise(300), *after])
    assert learnt(feed)[300:] == after
    assert max(alert.time for alert in alerts) < 500


def test_a_lasting_rise_in_noise_is_learnt_in_time():
    after = noise(400, 22, 30, seed=1)
    assert learnt(fed([*noise(300), *after])[0])[-200:] == after[-200:]


def test_garbage_among_the_readings_that_waited_stays_out():
    after = noise(200, 60, seed=1)
    feed, _, _ = fed([*noise(300), *after[:5], 12345.6, *after[5:]])
    assert learnt(feed)[300:] == after


def test_an_event_that_is_dying_away_is_not_taken_for_a_change():
    event = 22 + 200 * np.exp(-np.arange(100) / 20) + noise(100, 0, seed=1)
    feed, _, _ = fed([*noise(200), *event, *noise(100, seed=2)])
    assert max(learnt(feed)) < 40


def test_silence_is_reported_once_and_the_rows_leave_with_the_window():
    feed, _, _ = fed(noise(100), window=60)
    assert feed.window.times.tolist() == list(range(40, 100))
    assert [alert.kind for now in range(100, 200) for alert in feed.advance(now)] == ["silent"]
    assert (feed.silent, len(feed.window)) == (True, 0)
    feed.push(200, [22.0])
    assert not feed.silent


def test_a_node_that_stands_out_asks_for_one_refresh_and_for_none_once_its_window_is_empty():
    feed, _, _ = fed(noise(50, 6, 0.1), window=20, leave_out=True)
    others = [Summary.of(np.array(noise(20, mean, 0.1))[:, None]) for mean in range(5)]

    def influence(parameters, rows):
        return (rows - parameters).sum(axis=0)

    def refreshes():
        count = 0
        while feed.has_news(influence) and count < 9:
            network, count = Summary.merged([feed.tell(), *others]), count + 1
            network.slack = 1.0
            feed.hear(network, network.mean, influence)
        return count

    assert refreshes() == 2
    feed.advance(100)
    assert refreshes() == 1


def test_a_journal_of_readings_and_marks_rebuilds_the_window_and_the_screening():
    values = [7e9, *noise(300), 50, math.nan, *[22.5] * 40, *noise(100, 60, seed=1), *[122.153] * 30]
    feed, _, marks = fed(values)
    again = Feed(StreamPlan(), ["t"])
    again.refill(range(len(values)), np.array(values)[:, None], marks)
    assert learnt(again) == learnt(feed)
    assert again.stuck
    assert again.advance(len(values)) == []


def test_memory_does_not_grow_with_time():
    feed, values, sizes = Feed(StreamPlan(keep_rows=500), ["t"]), noise(1500), []
    tracemalloc.start()
    for lap in range(3):
        for time, value in enumerate(values, lap * len(values)):
            feed.push(time, [value + 100 * (time % 97 == 96)])
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(feed.window) == 500
    assert sizes[2] < sizes[0] + 20_000


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 400), min_size=1, max_size=400), st.integers(1, 100))
def test_the_window_holds_exactly_its_times_in_whatever_order_they_come(times, window):
    feed, values, now = Feed(StreamPlan(window=window, screen=False), ["t"]), noise(len(times)), 0
    for time, value in zip(times, values, strict=True):
        feed.push(time, [value])
        feed.advance(now := max(now, time))
    inside = sorted(
        (pair for pair in zip(times, values, strict=True) if pair[0] > now - window), key=lambda pair: pair[0]
    )
    assert learnt(feed) == [value for _, value in inside]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats() | st.sampled_from([0.0, 1.0, 1e-300, 65535.0]), min_size=1, max_size=80))
def test_no_number_makes_a_push_fail_or_spoils_the_window(values):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        feed, _, _ = fed(np.column_stack([values * 3, values[::-1] * 3]))
    assert np.isfinite(feed.window.rows).all()


def test_summaries_merge_travel_and_part_as_their_rows_do():
    tables = [
        np.random.default_rng(seed).normal(1e6 + seed, 2, (count, 2))
        for seed, count in enumerate([5, 0, 40, 9])
    ]
    parts = [Summary.unpack(Summary.of(rows).pack(), 2) for rows in tables]
    whole = Summary.merged(parts)
    for summary, rows in (
        (whole, np.concatenate(tables)),
        (whole.without(parts[0]), np.concatenate(tables[1:])),
    ):
        assert summary.rows == len(rows)
        np.testing.assert_allclose(summary.mean, rows.mean(axis=0), rtol=1e-14)
        np.testing.assert_allclose(summary.spread, rows.std(axis=0), rtol=1e-5)


def test_a_long_windows_sum_is_right_however_its_rows_come_and_go():
    feed, sums = Feed(StreamPlan(keep_rows=5000, screen=False), ["t"]), BlockSums()
    for time, value in enumerate(noise(12_000)):
        feed.push(time - 2000 * (time == 9000), [value])
        if time % 500 == 0:
            total = sums.over(feed.window, lambda rows: rows.sum(axis=0), key=0)
            assert total == pytest.approx(feed.window.rows.sum(axis=0), rel=1e-12)
