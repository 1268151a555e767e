"""Whatever bytes arrive, in a message or a file, the outcome is a value or a `WireError`."""

import re
from contextlib import suppress
from functools import cache

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.agent import checkpoints
from node_agent.agent.checkpoints import Checkpoint, read_checkpoint, replace_file, seal, unseal
from node_agent.algorithm import Message
from node_agent.runtime import wire
from node_agent.runtime.host import Host
from node_agent.transport import frames, protocol
from node_agent.transport.topics import level
from orchestrator.core.experiment import Experiment
from orchestrator.deploy.assignments import assignment
from orchestrator.deploy.placement import place
from orchestrator.network.graph import Network
from orchestrator.scenario import loading
from tests.orchestrator.runners.rig import ring

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 2), st.binary(max_size=2)), min_size=1, max_size=3)
FRAME = frames.pack("run", 3, 7, [Message(np.array([1.5, -2.0]), (1, 300)), Message(to=4, initialiser=True)])


def mutated(raw, edits):
    for where, dropped, added in edits:
        at = int(where * len(raw))
        raw = raw[:at] + added + raw[at + dropped :]
    return raw


@cache
def played(algorithm):
    experiment = Experiment(loading.load(ring(algorithm, faults={"delay": 2})))
    task = experiment.first.task(experiment.scenario.entries[0])

    def new_host():
        return Host(task.job, task.algorithm, np.arange(3), [task.data(node) for node in range(3)])

    host = new_host()
    for round in range(1, 6):
        host.emit(round)
        host.absorb()
    return task, new_host, host


def test_a_frame_is_the_bytes_that_the_protocol_page_shows():
    frame = frames.pack("r1", 2, 7, [Message(np.array([1.5]), (4, 300))])
    assert frame.hex(" ") == "95 01 a2 72 31 02 07 91 94 c4 08 00 00 00 00 00 00 f8 3f 92 04 cd 01 2c ff c2"
    (message,) = frames.unpack(frame, "r1", 9).messages
    assert (message.values.tolist(), message.tags, message.sender, message.sent) == ([1.5], (4, 300), 9, 7)


@seeded
@given(raw=st.binary(max_size=40) | EDITS.map(lambda edits: mutated(FRAME, edits)))
def test_a_frame_is_rejected_or_finite(raw):
    with suppress(frames.Rejected):
        assert all(np.isfinite(message.values).all() for message in frames.unpack(raw, "run", 0).messages)


@pytest.mark.parametrize(
    "bomb",
    [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff"],
    ids=len,
)
def test_lengths_and_depths_that_lie_are_rejected(bomb):
    for raw in (bomb, FRAME[:8] + bomb):
        with pytest.raises(wire.WireError):
            frames.unpack(raw, "run", 0)
    for raw in (bomb, b"\x81\xa1x" + bomb):
        with pytest.raises(wire.WireError):
            wire.decode(raw, protocol.Progress)


@seeded
@given(edits=EDITS, report=st.booleans())
def test_a_damaged_order_or_report_is_rejected_or_typed(edits, report):
    task, _, host = played("tree-average")
    progress = protocol.Progress(run="r", attempt=1, snapshots=[host.snapshot()], counts={})
    value = progress if report else assignment(task, np.arange(2), "r")
    with suppress(wire.WireError):
        whole = protocol.Joiner().add(mutated(protocol.pieces_of(value)[0], edits))
        assert whole is None or type(wire.decode(whole, type(value))) is type(value)
    with suppress(wire.WireError):
        assert type(wire.decode(mutated(wire.encode(value), edits), type(value))) is type(value)


def test_pieces_join_only_in_order():
    order = protocol.Go(run="r", attempt=1, base=0, first=1, last=2, absent=list(range(80_000)))
    pieces, joiner = protocol.pieces_of(order), protocol.Joiner()
    assert joiner.add(pieces[0]) is None
    with pytest.raises(wire.WireError):
        joiner.add(pieces[2])
    assert [joiner.add(piece) for piece in pieces] == [None, None, wire.encode(order)]


@seeded
@given(edits=EDITS, algorithm=st.sampled_from(["tree-average", "atc-lms"]))
def test_a_damaged_checkpoint_is_rejected_or_unchanged(edits, algorithm):
    _, new_host, host = played(algorithm)
    checkpoint = Checkpoint("r", [0, 1, 2], 5, host.save())
    with suppress(wire.WireError):
        assert unseal(mutated(seal(checkpoint), edits), Checkpoint) == checkpoint
    with suppress(wire.WireError):  # even past the checksum, there is no other failure
        new_host().restore(mutated(checkpoint.state, edits))


def test_a_checkpoint_is_whole_of_this_format_and_for_this_run(tmp_path, monkeypatch):
    path, old = tmp_path / "a.checkpoint", Checkpoint("r", [0], 5, b"state")
    replace_file(path, seal(old), durable=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("os.fsync", lambda file: 1 / 0)
        replace_file(path, seal(Checkpoint("r", [0], 6, b"newer")), durable=True)
    assert read_checkpoint(path, "r", [0]) == old
    assert read_checkpoint(path, "another", [0]) is read_checkpoint(path, "r", [1]) is None
    monkeypatch.setattr(checkpoints, "FORMAT", 2)
    with pytest.raises(wire.WireError, match="has format 1"):
        read_checkpoint(path, "r", [0])


@seeded
@given(id=st.text(min_size=1))
def test_any_id_is_one_topic_level_that_decodes_to_it(id):
    assert re.fullmatch(r"[\w~-]+", level(id), re.ASCII)
    assert re.sub(rb"~(..)", lambda code: bytes([int(code[1], 16)]), level(id).encode()).decode() == id


@pytest.mark.parametrize(("agents", "best"), [(2, 20), (4, 40)])
def test_few_links_of_a_lattice_cross_between_agents(agents, best):
    shuffle = np.random.default_rng(1).permutation(400)
    links = shuffle[np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(20, 20)).edges)]
    groups = list(place(Network.of(list(map(str, range(400))), links), agents).values())
    owner = np.repeat(np.arange(agents), 400 // agents)[np.argsort(np.concatenate(groups))]
    assert sorted(np.concatenate(groups)) == list(range(400))
    assert (owner[links[:, 0]] != owner[links[:, 1]]).sum() <= 2 * best


def test_small_networks_get_an_agent_a_node_and_parts_without_links_still_split():
    none = np.empty((0, 2), np.int64)
    assert list(place(Network.of(["a/b", "c"], none))) == ["a~2Fb", "c"]
    assert [len(nodes) for nodes in place(Network.of(list("abcdefg"), none), 3).values()] == [2, 2, 3]
