"""A fleet's health, in a real browser."""

import time

from node_agent.transport.protocol import NodeAlert
from orchestrator.fleet.health import DeviceHealth, FleetHealth
from orchestrator.watch.fleet import fleet_view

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
