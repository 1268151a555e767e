"""A refresh of a mixture in one wave, for smooth signals.

    up      each node's update to the sketch of its window, which the root keeps
    down    the mixture's course until the next refresh, fitted to those sketches and their forecasts

An answer's tags say whether any node still reads, how many hold readings back, and the checksum of the
sketches that the updates apply to. If the root's sketches differ, as after a repair, it calls for an exact
refit, after which all sketches start again.
"""

import struct
from collections.abc import Iterable

import numpy as np

from node_agent.algorithms.mixture.bases.stream_messages import StreamTag
from node_agent.algorithms.mixture.bases.tree_fit import FitMemory, TreeData
from node_agent.algorithms.mixture.maths import stream_course, streaming
from node_agent.algorithms.mixture.maths.column_summary import ColumnSummary
from node_agent.algorithms.mixture.maths.stream_course import PARTS, Knots, StandIns
from node_agent.arrays import NO_VALUES, Floats
from node_agent.cooperation.tree import Payload
from node_agent.data.bits import BitReader, BitWriter
from node_agent.data.feed import Feed
from node_agent.data.forecast import Course, Forecast, units_of
from node_agent.data.plan import StreamPlan
from node_agent.data.sketch import LEAST_ROWS, Sketch, Update
from node_agent.data.summary import Summary

#: The root searches again when the objective has fallen by this much a row since the last search.
FALL = 0.25
#: The horizon grows by the first factor if a course ends within this share of the tolerance, or shrinks.
LONGER, NEAR, SHORTER = 1.06, 0.35, 0.8
#: It is at most this share of the window.
LONGEST = 1 / 6
#: A window of fewer readings is not forecast.
LEAST_WINDOW = 20
#: One node's surprise may use this share of the tolerance.
SURPRISE = 0.35
_HEAD = struct.Struct("<fH")  # the next horizon, and the summary's length


def first_horizon(refit: streaming.Refit, summary: Summary, plan: StreamPlan) -> float:
    """At the root, after a refit. 0 if the readings are not to be forecast."""
    noise, gap = refit.noise[:-1] / summary.rows, float(refit.noise[-1]) / summary.rows
    rows, capacity = summary.rows / summary.nodes, min(plan.window / (gap + 1e-300), plan.keep_rows)
    if (
        rows < 2 * LEAST_ROWS
        or capacity < LEAST_WINDOW
        or not streaming.is_smooth(noise, summary, refit.before)
    ):
        return 0.0
    return gap * max(LONGEST * rows / 2, LEAST_ROWS)


def answer(feed: Feed, node: int, answers: Iterable[Payload]) -> Payload:
    assert feed.tracker.forecast
    tags = np.array([not feed.at_rest, feed.tell().holding, _checksum(feed.tracker.forecast.held.sketch)])
    bits = BitWriter()
    bits.count(node, 5)
    feed.sketch_update().write(bits)
    records = [bits.packed()]
    for child in answers:
        tags += child.tags[1:]
        records.append(child.packed)
    moving, holding, checksum = tags.tolist()
    return Payload(
        tags=(StreamTag.SKETCHES.value, min(moving, 1), holding, checksum % 2**16), packed=b"".join(records)
    )


def decide(local: TreeData, memory: FitMemory, feed: Feed, total: Payload) -> Payload | None:
    """At the root. None if an exact refit is called for."""
    (_, moving, holding, checksum), refit, tracker = total.tags, memory.stream, feed.tracker
    forecast, network, tolerance = tracker.forecast, tracker.network, feed.plan.tolerance
    if not (refit and len(refit.before) and forecast and network and moving):
        return None
    sketches = _updated_sketches(
        refit, _updates_in(total.packed, local.dimension), checksum, network, tolerance
    )
    if not sketches:
        return None
    held = refit.before
    if refit.course:
        held = held + refit.course.at(tracker.told_at - tracker.since).reshape(held.shape)
    rows = StandIns(sketches, local, ColumnSummary(memory.columns))
    now, objective = rows.fit(0, held, tolerance)
    summary, lag = rows.summary, streaming.distance(held, now, rows.scale)
    if not streaming.is_smooth(_noise(sketches), summary, now, streaming.STAYING):
        return None
    if objective < refit.objective - FALL or refit.renewed > 1:
        (now, refit.objective), refit.renewed = rows.fit(0, now, tolerance, search=True), 0.0
    knots = rows.course(now, tolerance)
    refit.before, refit.course = knots[0], _course(knots, list(knots.values()), forecast.horizon)
    horizon = _next_horizon(forecast.horizon, lag / tolerance, sketches, feed.plan.window)
    summary.holding, summary.slack = holding, 1.0
    head = summary.pack()
    course = stream_course.packed(knots, Summary.unpack(head, local.dimension), tolerance)
    return Payload(
        tags=(StreamTag.COURSE.value,), final=True, packed=_HEAD.pack(horizon, len(head)) + head + course
    )


def _updated_sketches(
    refit: streaming.Refit, updates: dict[int, Update], checksum: int, network: Summary, tolerance: float
) -> list[Sketch]:
    """Those with rows; none if the nodes' updates are to other sketches than the root's."""
    bases = {node: refit.sketches.get(node, Sketch()) for node in sorted(updates)}
    if sum(map(_checksum, bases.values())) % 2**16 != checksum:
        return []
    units = units_of(network, tolerance)
    refit.sketches = {node: base.updated(updates[node], network.mean, units) for node, base in bases.items()}
    new_rows = sum(piece[0] for update in updates.values() for piece in update.pieces)
    refit.renewed += new_rows / max(network.rows, 1)
    return [sketch for sketch in refit.sketches.values() if sketch.rows]


def _next_horizon(horizon: float, miss: float, sketches: list[Sketch], window: float) -> float:
    """`miss` is how far off the last course ended, as a share of the tolerance."""
    gap = horizon * len(sketches) / max(sum(one.coming for one in sketches), 1)
    filled = min(gap * sum(one.rows for one in sketches) / len(sketches), window)
    factor = LONGER if miss < NEAR else SHORTER if miss < 1 else SHORTER**2
    return max(min(horizon * factor, LONGEST * filled), LEAST_ROWS * gap)


def descend(local: TreeData, memory: FitMemory, feed: Feed, broadcast: Payload) -> None:
    forecast, tolerance = feed.tracker.forecast, feed.plan.tolerance
    assert forecast
    (horizon, length), raw = _HEAD.unpack_from(broadcast.packed), broadcast.packed[_HEAD.size :]
    summary = Summary.unpack(raw[:length], local.dimension)
    knots, sketch = stream_course.unpacked(raw[length:], summary, tolerance), forecast.offered.sketch
    tables, expected = np.array(list(knots.values())), np.zeros((0, local.dimension))
    if sketch.rows + sketch.coming > sketch.covered:
        expected = sketch.rows_at(np.arange(sketch.covered, sketch.rows + sketch.coming, dtype=float))
    memory.estimate, memory.weights, memory.on_floor = knots[0], NO_VALUES, []
    if local.local_weights and sketch.rows:
        rows = np.concatenate([feed.told[: sketch.covered], expected])
        tables[..., 0] = stream_course.own_weights(knots, rows, sketch, local.under(memory.columns).inference)
        memory.weights = tables[0, :, 0]
    scale = streaming.scale_for(summary)
    whiteners = streaming.whiteners_of(knots[0], scale)
    feed.hear(summary, NO_VALUES, streaming.influence, whiteners)
    leverage = streaming.leverage(knots[PARTS], whiteners, scale, feed.told[-1]) if sketch.rows else 1.0
    room = SURPRISE * tolerance * summary.rows / leverage
    is_root = memory.stream is not None and memory.stream.course is not None
    course, spare = _course(knots, list(tables), forecast.horizon), room / summary.nodes**0.5 + LEAST_ROWS
    feed.tracker.forecast = Forecast(
        horizon, forecast.offered, forecast.offered, course, expected, room * scale, spare, is_root
    )
    feed.tracker.exact = False


def _course(knots: Knots, tables: list[Floats], span: float) -> Course:
    return Course(span, np.array(list(knots)) / PARTS, np.reshape(tables - tables[0], (len(tables), -1)))


def _updates_in(raw: bytes, columns: int) -> dict[int, Update]:
    bits, updates = BitReader(raw), {}
    while bits.next_record():
        node = bits.count(5)
        updates[node] = Update.read(bits, columns)
    return updates


def _checksum(sketch: Sketch) -> int:
    return sketch.checksum % 2**16


def _noise(sketches: list[Sketch]) -> Floats:
    """Each column's variance about all the pieces, or about the nodes' last ones if that is more."""
    every, last = (
        np.concatenate([one.pieces for one in sketches]),
        np.array([one.pieces[-1] for one in sketches]),
    )
    first_scatter = 1 + 2 * (every.shape[1] // 3)
    variances = (one[:, 0] @ one[:, first_scatter:] ** 2 / (one[:, 0] - 2).sum() for one in (every, last))
    noise: Floats = np.maximum(*variances)
    return noise
