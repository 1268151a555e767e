import signal
import subprocess
import sys

import psutil
import pytest

from node_agent.processes import Supervisor, run_limited
from tests.orchestrator.runners.rig import until


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(Supervisor, "FIRST_PAUSE_S", 0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def gather(supervisor, count):
    lines = []
    until(lambda: lines.extend(supervisor.lines(0.05)) or len(lines) >= count, 30)
    return lines


def test_a_program_that_would_buffer_is_heard_at_once(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    script = "import time; print('x' * 200_000); print('21.5,\\tü'); time.sleep(600)"
    with Supervisor([sys.executable, "-S", "-c", script]) as supervisor:
        assert gather(supervisor, 1) == ["21.5,\tü".encode()]


def test_a_program_that_crashes_is_started_again_and_its_half_line_is_dropped():
    with Supervisor(["sh", "-c", r"printf '21.5\n2'; exit 3"]) as supervisor:
        assert gather(supervisor, 3) == [b"21.5"] * 3
        until(lambda: supervisor.lines(0.05) or supervisor.problem, 30)
        assert supervisor.problem == "exit status 3" and not supervisor.running


def test_a_silent_program_is_ended_with_all_that_it_started():
    with Supervisor(["sh", "-c", "sleep 600 & echo $!; wait"], silent_s=0.3) as supervisor:
        first, second = map(int, gather(supervisor, 2))
        until(lambda: is_gone(first), 30)
    until(lambda: is_gone(second), 30)


def test_a_missing_program_is_a_problem_and_is_found_later(tmp_path):
    with Supervisor(["./sensor"], cwd=tmp_path) as supervisor:
        assert supervisor.lines(0) == [] and supervisor.problem == "cannot start: No such file or directory"
        (tmp_path / "sensor").symlink_to("/bin/pwd")
        assert gather(supervisor, 1) == [bytes(tmp_path.resolve())]


def test_nothing_outlives_a_parent_that_is_killed():
    script = """if True:
        import os
        from node_agent.processes import Supervisor
        supervisor = Supervisor(["sh", "-c", "trap '' HUP TERM; sleep 600 & echo $$ $!; wait"])
        while not (lines := supervisor.lines(1)):
            pass
        os.write(1, lines[0])
        os.kill(os.getpid(), 9)"""
    parent = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=60)
    pids = list(map(int, parent.stdout.split()))
    assert parent.returncode == -signal.SIGKILL and len(pids) == 2
    until(lambda: all(map(is_gone, pids)), 30)


def test_a_limited_command_gets_its_input_and_no_more_memory_or_time_than_allowed():
    def allocate(size):
        command = [sys.executable, "-S", "-c", "print(len(bytearray(int(input()))))"]
        return run_limited(command, b"%d" % size, 60, 200 << 20)

    assert allocate(1000).stdout == b"1000\n"
    assert b"MemoryError" in allocate(300 << 20).stderr
    with pytest.raises(subprocess.TimeoutExpired):
        run_limited(["sleep", "600"], b"", 0.05, 200 << 20)
