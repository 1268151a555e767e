"""What a report costs to write and to open, from 100 to 100,000 nodes, and what its figures and a view cost.

The run is 50 rounds of two LMS algorithms. Writing is CPU time, the best of three. Drawing is wall time in
headless Chromium, from opening the file to its last figure, the best of two.
"""

import io
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

import orchestrator
from orchestrator.report import render
from orchestrator.watch.watcher import Watcher


def scenario(nodes: int, rounds: int = 50) -> dict[str, Any]:
    return {
        "rounds": rounds,
        "network": {"kind": "geometric", "nodes": nodes},
        "problem": {"kind": "linear"},
        "faults": {"link_loss": 0.2},
        "algorithms": [{"name": "atc-lms"}, {"name": "local-lms"}],
    }


def best(job: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        began = time.process_time()
        job()
        times.append(time.process_time() - began)
    return min(times)


def seconds_to_draw(browser: Browser, html: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        path.write_text(html, encoding="utf-8")
        page, began = browser.new_page(), time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=120_000)
        seconds = time.perf_counter() - began
        page.close()
    return seconds


def saving_figures() -> None:
    """Against matplotlib alone, saving the same figures once they are drawn."""
    result = orchestrator.run(scenario(100))
    drawn = list(result.figures().values())
    with tempfile.TemporaryDirectory() as folder:
        for format in ("svg", "pdf"):
            ours = best(lambda format=format: result.figures().save(folder, format))
            bare = best(lambda format=format: [one.savefig(io.BytesIO(), format=format) for one in drawn])
            print(
                f"Saving a figure as {format.upper()} takes {ours / len(drawn) * 1e3:.0f} ms, "
                f"{ours / bare:.2f}× matplotlib's own `savefig`."
            )


def main() -> None:
    print("| Nodes | Write | Share of the run | File | Draw | Against 100 nodes |")
    print("|---:|---:|---:|---:|---:|---:|")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        draws = []
        orchestrator.run(scenario(10))  # so that no row pays for imports
        for nodes in (100, 1000, 10_000, 100_000):
            began = time.process_time()
            result = orchestrator.run(scenario(nodes))
            running = time.process_time() - began
            html, writing = render(result), best(partial(render, result))
            draws.append(min(seconds_to_draw(browser, html) for _ in range(2)))
            print(
                f"| {nodes:,} | {writing * 1e3:.0f} ms | {writing / (running + writing):.0%} "
                f"| {len(html) / 1e6:.1f} MB | {draws[-1]:.1f} s | {draws[-1] / draws[0]:.1f}× |"
            )
    plain = best(lambda: orchestrator.run(scenario(1000, 1000)))
    watched = best(lambda: orchestrator.run(scenario(1000, 1000), listener=Watcher(patience_s=0)))
    print(f"\nWith a live view that nobody opens, a 1,000-node run takes {watched / plain:.2f}× its time.")
    saving_figures()


if __name__ == "__main__":
    main()
