"""Random scenarios that mix every fault, and their right answers by NumPy and networkx alone."""

import itertools
from typing import NamedTuple

import networkx as nx
import numpy as np

import orchestrator
from tests.node_agent.cooperation.witness import Witness

RANGE = 4.0


class Case(NamedTuple):
    scenario: dict
    rows: dict  # by node: x and y in each row
    groups: list  # the survivors that can reach each other


def draw(seed, folder):
    random = np.random.default_rng(seed)
    size = int(random.choice([2, 3, 4, 4, 5, 5, 6, 6, 7, 8, 10, 12, 20]))
    places = _places(random, size)
    faults = _rates(random, size)
    graph = nx.random_geometric_graph(size, RANGE, pos=dict(enumerate(places)))
    faults["links"] = _bad_links(random, graph)
    faults["events"] = _events(random, graph)
    if movement := faults.get("movement"):
        # Whether circles that barely touch ever join two groups has no clear answer, so there nobody moves.
        wider = nx.random_geometric_graph(size, RANGE + 2 * movement["radius"], pos=dict(enumerate(places)))
        wider.remove_edges_from((link["from"], link["to"]) for link in faults["links"] if link["loss"] == 1)
        if len(_groups(wider, faults)) != len(_groups(graph, faults)):
            del faults["movement"]
    rows = {node: random.normal(node, 1, (random.integers(3, 7), 2)) for node in graph}
    (folder / "places.csv").write_text("node,x,y\n" + _lines(enumerate(places)))
    (folder / "rows.csv").write_text(
        "node,x,y\n" + _lines((node, row) for node in rows for row in rows[node])
    )
    problem = {"data": str(folder / "rows.csv"), "node_column": "node"}
    if seed % 4:
        problem |= {"kind": "average", "columns": ["x", "y"]}
    else:
        problem |= {"kind": "linear", "columns": ["x"], "target": "y", "intercept": False}
    scenario = {
        "seed": seed,
        "record_every": 8,
        "network": {"kind": "positions", "file": str(folder / "places.csv"), "radio_range": RANGE},
        "problem": problem,
        "algorithms": [{"name": "tree-average" if seed % 4 else "tree-ls"}],
        "faults": faults,
    }
    return Case(scenario, rows, _groups(graph, faults))


def check(case):
    """Run it. Every survivor must end with the answer for the rows of its group."""
    several_waves = [Witness()] if case.scenario["seed"] % 8 == 1 else None
    result = orchestrator.run(case.scenario, algorithms=several_waves)[0]
    assert result.status == "converged", result.notes
    for group in case.groups:
        rows = np.concatenate([case.rows[node] for node in group])
        for node in group:
            estimate = result.node_estimates[str(node)]
            if "mean" in estimate:
                np.testing.assert_allclose(estimate["mean"], rows.mean(axis=0), atol=1e-10)
            else:
                slope = np.linalg.lstsq(rows[:, :1], rows[:, 1], rcond=None)[0]
                np.testing.assert_allclose(estimate["coefficients"], slope, atol=1e-10)
    return result


def _lines(pairs):
    return "".join(f"{node},{float(x)!r},{float(y)!r}\n" for node, (x, y) in pairs)


def _places(random, size):
    """Each node within range of an earlier one."""
    places = [np.zeros(2)]
    for _ in range(size - 1):
        angle, length = random.uniform(0, 2 * np.pi), random.uniform(1, RANGE * 0.98)
        places.append(
            places[random.integers(len(places))] + length * np.array([np.cos(angle), np.sin(angle)])
        )
    return places


def _rates(random, size):
    period = int(random.integers(2, 12))
    aligned = {"period": period, "awake": int(random.integers(1, period + 1))}
    overlapping = {"period": period, "awake": period // 2 + 1, "aligned": False}
    choices = {
        "link_loss": random.uniform(0, 0.7),
        "distance_loss": random.uniform(0, 0.9),
        "sleep": random.uniform(0, 0.4),
        "idle": random.uniform(0, 0.6),
        "delay": int(random.choice([1, 2, 3, 8])),
        "duplicate": random.uniform(0, 0.5),
        "clock_skew": random.uniform(0, 0.4),
        "duty_cycle": aligned if random.random() < 0.5 else overlapping,
        "movement": {"radius": random.uniform(0.1, 1), "period": int(random.integers(20, 300))},
        "nodes": [{"ids": [int(random.integers(size))], "joins": int(random.integers(2, 150))}],
    }
    faults = {key: value for key, value in choices.items() if random.random() < 0.3}
    if "link_loss" in faults and random.random() < 0.4:
        faults["burst_length"] = random.uniform(2, 50)
    return faults


def _bad_links(random, graph):
    """Weak ones, and dead directions that leave the whole network connected. Those leave the graph."""
    links = []
    for one, two in random.permutation(list(graph.edges))[: random.integers(4)].tolist():
        one, two = random.permutation([one, two]).tolist()
        if random.random() < 0.5 and not {(one, two), (two, one)} & set(nx.bridges(graph)):
            graph.remove_edge(one, two)
            links.append({"from": one, "to": two, "loss": 1.0})
        else:
            links.append({"from": one, "to": two, "loss": random.uniform(0.5, 0.95), "both_ways": True})
    return links


def _events(random, graph):
    """Node 0 never crashes, so that somebody survives."""

    def some():
        return random.choice(np.arange(1, len(graph)), random.integers(1, len(graph) // 3 + 2)).tolist()

    events = []
    for round in np.sort(random.choice(np.arange(1, 150), random.integers(7), replace=False)).tolist():
        choices = [
            {"crash": some()},
            {"crash": some()[:1]},
            {"restart": some()},
            {"sleep": some(), "rounds": int(random.integers(1, 150))},
            {"partition": sorted(set(some()))},
            {"cut": random.permutation(list(graph.edges))[:2].tolist()},
            {"heal": True},
        ]
        event = choices[random.integers(len(choices))]
        events.append({"round": round, **event})
        if "crash" in event and random.random() < 0.4:
            events.append({"round": round + int(random.integers(1, 40)), "restart": event["crash"]})
    return sorted(events, key=lambda event: event["round"])


def _groups(graph, faults):
    joins = [{"round": late["joins"], "restart": late["ids"]} for late in faults.get("nodes", ())]
    dead, side, cuts = set(), set(), []
    for event in sorted(itertools.chain(joins, faults["events"]), key=lambda event: event["round"]):
        dead = (dead | set(event.get("crash", ()))) - set(event.get("restart", ()))
        side = set() if "heal" in event else set(event.get("partition", side))
        cuts = [] if "heal" in event else cuts + event.get("cut", [])
    left = graph.copy()
    left.remove_edges_from([*cuts, *nx.edge_boundary(graph, side)])
    left.remove_nodes_from(dead)
    return list(nx.connected_components(left))
