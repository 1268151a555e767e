import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.agent import journal as journal_module
from node_agent.agent.journal import SEGMENT_BYTES, ReadingJournal


def opened(folder):
    journal = ReadingJournal(folder / "journal", folder / "tail", 2, 5.0)
    return journal, np.concatenate(list(journal.read()))["time"].tolist()


def add(journal, first, count):
    entries = b"".join(journal.pack(time, 0, time, -time) for time in range(first, first + count))
    journal.add(entries, f"after {first + count}", 0.0)


STEPS = st.tuples(st.sampled_from([1, 3, 40, 4000, 12_000]), st.sampled_from(["", "flush", "kill", "cut"]))


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(steps=st.lists(STEPS, max_size=8))
def test_a_kill_loses_nothing_and_a_power_cut_only_what_was_not_flushed(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("journal")
    (journal, _), added, flushed = opened(folder), 0, 0
    for count, event in steps:
        add(journal, added, count)
        added += count
        if event == "flush":
            journal.flush(0.0)
        elif event == "cut":
            (folder / "tail").unlink()
            added = flushed
        if event in ("kill", "cut"):
            journal, times = opened(folder)
            assert times == list(range(added)) and journal.position == (f"after {added}" if added else "")
        flushed = added if event else flushed


def test_a_torn_write_costs_only_its_own_readings(tmp_path):
    journal, _ = opened(tmp_path)
    for first in (0, 5):
        add(journal, first, 5)
        journal.flush(0.0)
    (segment,) = (tmp_path / "journal").iterdir()
    raw = bytearray(segment.read_bytes())
    raw[len(raw.rstrip(b"\0")) - 20] ^= 1
    segment.write_bytes(raw)
    (tmp_path / "tail").unlink()
    journal, times = opened(tmp_path)
    add(journal, 20, 2)
    journal.flush(0.0)
    assert times == [0, 1, 2, 3, 4] and opened(tmp_path)[1] == [*times, 20, 21]


def test_what_the_tail_still_holds_after_a_flush_is_not_read_twice(tmp_path):
    journal, _ = opened(tmp_path)
    for first in range(3):
        add(journal, first, 1)
    journal.flush(0.0)
    add(journal, 3, 1)
    assert opened(tmp_path)[1] == [0, 1, 2, 3]


def test_the_disk_holds_little_more_than_the_window(tmp_path):
    journal, _ = opened(tmp_path)
    for first in range(0, 100_000, 2000):
        add(journal, first, 2000)
        journal.flush(0.0)
        journal.trim(before=first - 5000, least=256, most=10**6)
    assert sum(path.stat().st_size for path in (tmp_path / "journal").iterdir()) <= 3 * SEGMENT_BYTES
    times = opened(tmp_path)[1]  # nothing shows through from the segments' earlier use
    assert times[0] <= 93_000 and times == list(range(int(times[0]), 100_000))


def test_a_full_disk_is_named_and_its_readings_are_saved_later(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    journal, _ = opened(tmp_path)
    add(journal, 0, 3)
    with monkeypatch.context() as patch:
        patch.setattr(journal_module.os, "pwrite", full)
        journal.flush(0.0)
    assert "No space" in journal.problem
    journal.flush(0.0)
    assert not journal.problem and opened(tmp_path)[1] == [0, 1, 2]
