"""A fleet's health, in a real browser."""

import re
import subprocess
import time

import pytest

from node_agent.transport.protocol import NodeAlert
from orchestrator.fleet.health import DeviceHealth, FleetHealth
from orchestrator.watch.fleet import fleet_view
from tests.orchestrator.deploy.conftest import BIN
from tests.orchestrator.fleet.rig import Site

NAME = "<img src=x onerror=alert(1)>"


def device(name, **more):
    known = {"status": "current", "contributors": 3, "expected": 3, "estimate": {"mean": [101_323.4]}}
    return DeviceHealth(id=name, online=True, newest=time.time(), **known | more)


def test_the_page_follows_a_device_going_offline(visit):
    links, ids = [("a", "b"), ("b", NAME)], ("a", "b", NAME)
    health = FleetHealth(
        name="orchard", links=links, devices=[*map(device, ids)], summary="All well.", problems=[]
    )
    with fleet_view("127.0.0.1:0", lambda: health) as url:
        page = visit(url)
        page.locator(".verdict.good").wait_for()
        assert "mean 101,323" in page.inner_text("#devices")
        alert = NodeAlert(node="a", time=time.time(), kind="stuck", column="p", score=20)
        partial = device("b", status="partial", contributors=2, deaf_to=[NAME])
        health.devices = [device("a", alerts=[alert]), partial, DeviceHealth(id=NAME, heard_s=300)]
        page.locator(".legendtext", has_text="not heard").wait_for()
        assert page.locator("#devices .badge").all_inner_texts() == ["offline", "partial", "current"]
        assert "last heard 5 minutes ago" in page.inner_text("#devices")
        assert "stuck" in page.inner_text("#alerts")
        assert page.locator(".verdict.bad").count() == 1
        assert page.locator("main img").count() == 0
        page.close()


@pytest.mark.slow
def test_the_command_shows_real_devices_and_one_that_dies(on_a_phone, visit, tmp_path):
    with Site(tmp_path, nodes=4) as site:
        site.switch_on()
        command = [BIN / "consensor", "fleet", "status", "fleet", "--watch"]
        watching = site.start("watch", command, tmp_path, stdout=subprocess.PIPE, text=True)
        page = visit(re.search(r"http\S+/", watching.stdout.readline())[0])
        page.locator(".verdict.good").wait_for()
        page.locator(".legendtext", has_text="current").wait_for()
        assert sorted(on_a_phone()) == site.members
        mean = float(page.locator("#devices td:nth-child(3)").first.inner_text().split()[-1])
        assert mean == pytest.approx(site.readings(site.members)[:, 1].mean(), abs=1)
        site.kill(site.agents.pop("2"))
        page.locator(".verdict.bad").wait_for()
        page.locator("#devices tr", has_text="3 of 4").nth(2).wait_for()
        assert page.locator("#devices .badge").all_inner_texts() == ["offline", *["partial"] * 3]
        assert "Offline: device 2." in page.inner_text(".verdict.bad")
        page.close()
