"""`consensor run --watch`, in a real browser."""

import queue
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import orchestrator
from orchestrator.watch import live_view
from tests.orchestrator.report.test_verdicts import STREAM

NAME = "<img src=x onerror=alert(1)>"
SCENARIO = """
rounds = 200
[network]
kind = "edges"
file = "links.csv"
[problem]
kind = "linear"
[faults]
link_loss = 0.2
[[faults.events]]
round = 1
crash = ["e"]
[[algorithms]]
name = "atc-lms"
"""


@pytest.fixture
def watched(tmp_path):
    """Starts the command, and gives its process and the address that it printed."""
    processes = []

    def start(*options):
        (tmp_path / "links.csv").write_text(f"from,to\na,b\nb,c\nc,{NAME}\n{NAME},a\nc,e\n")
        (tmp_path / "ring.toml").write_text(SCENARIO)
        command = [Path(sys.executable).with_name("consensor"), "run", "ring.toml", "--watch", "--out", "out"]
        processes.append(
            subprocess.Popen([*command, *options], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        )
        return processes[-1], re.search(r"http://127\.0\.0\.1:\d+/", processes[-1].stdout.readline())[0]

    yield start
    for process in processes:
        process.terminate()
        process.communicate(timeout=60)


@pytest.mark.parametrize(
    "options",
    [(), pytest.param(("--on", "mqtt", "--agents", "2"), marks=pytest.mark.slow)],
    ids=["sim", "mqtt"],
)
def test_a_cut_link_and_a_sleeping_node_are_shown_recorded_and_replayed(
    options, watched, visit, consensor, tmp_path
):
    process, url = watched(*options)
    page = visit(url)
    page.get_by_role("button", name="Pause").click()
    page.get_by_text("Paused in atc-lms").wait_for()
    page.locator(".grip", has_text="link from a to b").click(force=True)
    page.get_by_text("Pending until the run goes on: link a–b cut").wait_for()
    page.get_by_label("Rounds").fill("500")
    page.locator("#network circle", has_text=NAME).click()
    page.get_by_text(f"Pending until the run goes on: node {NAME} asleep").wait_for()
    page.get_by_role("button", name="Normal").click()
    for shown in ("#network line.c", "#network circle.s", "#network path.dead"):
        page.locator(shown).wait_for(state="attached")
    page.get_by_role("button", name="Full speed").click()
    page.get_by_text("Finished: atc-lms used all its rounds.").wait_for()
    assert process.wait(timeout=60) == 0
    assert page.inner_text("#round").startswith("atc-lms · round 200 ")
    assert page.locator("main img").count() == 0

    result = orchestrator.load_results(tmp_path / "out")
    events = [event for event in result[0].details.events if not event["planned"]]
    named = [(event["kind"], [result.network.ids[node] for node in event["groups"][0]]) for event in events]
    assert named == [("cut", ["a", "b"]), ("sleep", [NAME])]
    assert f"Round {events[0]['round']}: link a–b cut" in page.inner_text("#events")
    assert "link a–b cut" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    replay = consensor("replay", "out")
    assert replay.returncode == 0, replay.stdout + replay.stderr


@pytest.fixture
def viewing():
    """Runs a scenario in a thread, paused, and gives its view. The run is let go at the end."""
    threads, views = [], queue.Queue()

    def work(scenario):
        with live_view("127.0.0.1:0", patience_s=60) as view:
            view.commands()
            view.set_speed("paused")
            views.put(view)
            orchestrator.run(scenario, listener=view)

    def start(scenario):
        threads.append(threading.Thread(target=work, args=[scenario], daemon=True))
        threads[-1].start()
        return views.get(timeout=60)

    yield start
    for thread in threads:
        thread.join(60)


@pytest.mark.slow
def test_every_tab_sees_the_true_ending_even_after_a_break(viewing, tab):
    view = viewing(
        {
            "rounds": 200,
            "network": {"kind": "complete", "nodes": 3},
            "problem": {"kind": "linear"},
            "faults": {"nodes": [{"ids": ["2"], "joins": 5}]},
            "algorithms": [{"name": "tree-ls"}, {"name": "atc-lms", "label": "wild", "step_size": 3.0}],
        }
    )
    tabs = tab, tab.context.new_page()
    for page in tabs:
        page.goto(view.url)
        page.get_by_text("Paused in tree-ls, algorithm 1 of 2.").wait_for()
    tab.get_by_role("button", name="Cut link").click()
    tab.get_by_text("Name the link's two ends.").wait_for()
    tab.context.set_offline(True)
    tab.get_by_text("The connection is lost; trying again.").wait_for()
    tab.context.set_offline(False)
    tab.get_by_role("button", name="Full speed").click()
    for page in tabs:
        page.get_by_text("Ended badly: tree-ls used all its rounds and wild diverged.").wait_for()
    assert tab.locator("#results .badge").all_inner_texts() == ["budget", "diverged"]
    assert tab.inner_text("#round").startswith("wild")
    assert tab.locator("#events li").all_inner_texts() == [
        "Round 5: node 2 joined",
        "Round 0: node 2 yet to join",
    ]
    tab.get_by_role("button", name="tree-ls").click()
    assert tab.inner_text("#round").startswith("tree-ls")


@pytest.mark.slow
def test_dead_and_cut_off_nodes_of_a_large_network_are_on_top_and_zoom_names_them(viewing, visit):
    events = [{"round": 1, "crash": ["1831", "605"]}, {"round": 2, "partition": ["0", "1", "60", "61"]}]
    network = {"kind": "lattice", "nodes": 3600}
    scenario = {"network": network, "problem": {"kind": "average"}, "faults": {"events": events}}
    page = visit(viewing(scenario | {"rounds": 3, "algorithms": [{"name": "consensus"}]}).url)
    page.get_by_role("button", name="Full speed").click()
    page.get_by_text("Finished: consensus").wait_for()
    assert page.inner_text("#parts") == "Split into 2 parts"
    marks = page.locator("#network > :last-child path").evaluate_all("all => all.map(one => one.ariaLabel)")
    assert marks == [
        *(f"node {node}: cut-off" for node in (0, 1, 60, 61)),
        "node 605: dead",
        "node 1831: dead",
    ]
    for _ in range(4):
        page.get_by_label("Zoom in").click()
    assert "1831" in page.locator("#network text").all_text_contents()


def test_a_streams_estimate_and_alerts_are_shown_as_its_tables_have_them(viewing, on_a_phone, visit):
    page = visit(viewing(STREAM).url)
    page.get_by_role("button", name="Full speed").click()
    page.get_by_text("Finished: tree-average").wait_for()
    tables = orchestrator.run(STREAM)[0].tables
    estimate, exact, *marks = page.locator("#charts .chart").first.evaluate("chart => chart.data")
    assert estimate["y"][-1] == pytest.approx(tables["timeline"]["x1"][-1]) == exact["y"][-1]
    assert {trace["name"] for trace in marks} == set(tables["alerts"]["kind"]) != set()
    assert page.inner_text("#alerts h3").startswith(f"{len(tables['alerts']['kind'])} alert")
    assert "4" in on_a_phone()
    assert (page.inner_text("#least"), page.inner_text("#most")) == ("−2", "1")


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body>Another site</body>")

    def log_message(self, *_):
        pass


def test_another_page_can_neither_command_nor_read_nor_frame_the_view(tab):
    attempts = """async (url) => {
        const outcome = (path, options) =>
            fetch(url + path, options).then((reply) => reply.type, () => "refused");
        const frame = Object.assign(document.createElement("iframe"), { src: url });
        await new Promise((resolve) => { frame.onload = resolve; document.body.append(frame); });
        const body = JSON.stringify({ stage: 1, kind: "heal" }), headers = { "X-Consensor": "1" };
        return [
            await outcome("command", { method: "POST", body, mode: "no-cors", headers }),
            await outcome("command", { method: "POST", body, headers }),
            await outcome("state", { headers }),
            await outcome("", {}),
        ];
    }"""
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site, live_view("127.0.0.1:0") as view:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        submitted = []
        view.submit = submitted.append
        tab.goto(f"http://127.0.0.1:{site.server_port}/")
        assert tab.evaluate(attempts, view.url) == ["refused"] * 4
        assert "Live view" not in tab.frames[1].content()
        assert tab.goto(view.url.replace("127.0.0.1", "rebound.test")).status == 403
        assert submitted == []
        site.shutdown()
