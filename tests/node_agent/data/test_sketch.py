"""A window as straight pieces, kept alike at a node and at the root."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.data.bits import BitReader, BitWriter
from node_agent.data.forecast import Forecast, units_of
from node_agent.data.plan import StreamPlan
from node_agent.data.sketch import Sketch, Update
from node_agent.data.summary import Summary
from node_agent.data.window import Window


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.tuples(st.integers(-(10**30), 10**30), st.integers(0, 8)), min_size=1))
def test_whole_numbers_come_back_from_their_bits(numbers):
    writer = BitWriter()
    for value, order in numbers:
        writer.signed(value, order)
    reader = BitReader(writer.packed())
    assert [reader.signed(order) for _, order in numbers] == [value for value, _ in numbers]
    assert not reader.next_record()


@pytest.mark.parametrize("seed", range(4))
def test_the_roots_sketch_follows_the_window_and_no_piece_has_under_three_rows(seed):
    random, plan = np.random.default_rng(seed), StreamPlan(window=90)
    signal = np.cumsum(np.cumsum(random.normal(0, 0.002, (600, 2)), axis=0), axis=0) + np.array([20, 1000])
    signal[300:, 0] += 5
    network, window, forecast, roots, time = Summary.of(signal), Window.empty(2), Forecast(10), Sketch(), 0
    while time < 560:
        for _ in range(random.integers(1, 30)):
            window.add([time, time, *signal[time]])
            time += 1
        window.trim(time - 1 - plan.window, plan.keep_rows)
        if random.random() < 0.1:
            window.retract(time - 5, time - 4)
        bits = BitWriter()
        forecast.offer(window, False, time + 9, 1.0, plan, network).write(bits)
        update = Update.read(BitReader(bits.packed()), 2)
        roots, forecast.held = roots.updated(update, network.mean, units_of(network, 0.05)), forecast.offered
        assert roots.checksum == forecast.held.sketch.checksum
        assert all(piece[0] >= 3 for piece in update.pieces)
        if roots.rows:
            assert roots.rows == len(window)
            errors = roots.rows_at(np.arange(float(roots.covered))) - window.rows[: roots.covered]
            assert (np.median(np.abs(errors), axis=0) < 0.02 * network.spread).all()
            assert (np.abs(errors.mean(axis=0)) < 0.02 * network.spread).all()
