"""Eight agents follow a stream on real Mosquitto, while the fleet is changed and its parts are killed."""

import os
import random
import time

import pytest

from tests.orchestrator.fleet.rig import Site, resident_mb

pytestmark = pytest.mark.slow


def assert_never_wrongly_current(site):
    shares, statuses = site.audit()
    worst = max(shares, key=lambda share: share[0])
    print(f"{dict(statuses)}; the worst current one was at {worst[0]:.2f} of the tolerance")
    wrong = [share for share in shares if share[0] > 1]
    assert len(shares) > 50 and not wrong, "\n".join(map(str, wrong[:20]))


def kill_everything(site):
    site.kill(*site.brokers.values(), *site.agents.values())
    site.switch_on()


def test_the_fleet_returns_to_the_exact_answer_after_each_change_and_failure(tmp_path):
    with Site(tmp_path) as site:
        main, latest = site.ports[0], site.reader.latest
        site.switch_on()
        site.recover_exactly()

        site.add("8", "0", "4")
        site.recover_exactly()

        for how, node, exit_status in (("retire", "2", 0), ("revoke", "5", 2)):
            assert site.remove(how, node) == exit_status
            site.recover_exactly()
            assert (latest[main, node, "estimate"], latest[main, node, "availability"]) == ("", "offline")

        assert "stream.tolerance: 0.05 → 0.02" in site.change("apply", "scenario.toml", tolerance=0.02).stdout
        site.recover_exactly()

        site.kill_sensor("3")
        site.recover_exactly()

        site.kill(site.brokers[1])
        site.recover_exactly(site.standby)
        assert (
            "standby broker: devices 0, 1, 3, 4, 6, 7, 8."
            in site.consensor("fleet", "status", "fleet").stdout
        )
        site.run_broker(1)
        site.recover_exactly()

        (tmp_path / "pause").touch()
        time.sleep(1)  # so that no reading is on its way to an agent
        kill_everything(site)
        site.recover(exact=True)
        (tmp_path / "pause").unlink()
        site.recover_exactly()

        assert site.consensor("fleet", "status", "fleet", "--check").returncode == 0
        assert_never_wrongly_current(site)


def test_a_soak_of_random_events(tmp_path):
    """CONSENSOR_SOAK_S sets its length. Node 0 is killed only with the rest, and that only at first."""
    length_s, draw = float(os.environ.get("CONSENSOR_SOAK_S", 240)), random.Random(7)
    with Site(tmp_path, window_s=120) as site:
        site.switch_on()
        site.recover()
        began, new_ids, memory = time.monotonic(), map(str, range(8, 10**6)), []

        def add():
            site.add(next(new_ids), *draw.sample(site.members, 2))

        def leave():
            site.remove(draw.choice(["retire", "revoke"]), draw.choice(site.members[1:]))

        def apply():
            site.change("apply", "scenario.toml", tolerance=0.15 - site.tolerance)

        def kill_sensor():
            site.kill_sensor(draw.choice(site.members))

        def kill_agent():
            node = draw.choice(site.members[1:])
            site.kill(site.agents[node])
            time.sleep(draw.uniform(0, 20))
            site.run_agent(node)

        def kill_broker():
            site.kill(site.brokers[1])
            site.recover(site.standby)
            site.run_broker(1)

        def kill_all():
            kill_everything(site)

        while (elapsed_s := time.monotonic() - began) < length_s:
            events = [add if len(site.members) < 8 else leave] * 2 + [
                apply,
                kill_sensor,
                kill_agent,
                kill_broker,
            ]
            event = draw.choice([*events, kill_all, kill_all] if elapsed_s < length_s / 3 else events)
            event()
            print(
                f"{elapsed_s:5.0f} s  {event.__name__:12} right again after {site.recover():4.1f} s", end="  "
            )
            print(f"node 0 holds {resident_mb(site.agents['0']):.1f} MB", flush=True)
            memory += [resident_mb(site.agents["0"])] if elapsed_s > length_s / 2 else []
            time.sleep(draw.uniform(0, 15))
        assert_never_wrongly_current(site)
        assert max(memory) - memory[0] < 2
