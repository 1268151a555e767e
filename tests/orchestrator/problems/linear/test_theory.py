"""Predicted MSD, against the simulator and against a sum over every combination of faults."""

import itertools
import re

import numpy as np
import pytest

import orchestrator
from orchestrator.core.experiment import Experiment
from orchestrator.problems.linear.theory import Radio, Recursion
from orchestrator.scenario import loading

COOPERATIVE = ["incremental-lms", "consensus-lms", "cta-lms", "atc-lms"]
CASES = [
    *[(name, {}, {}) for name in COOPERATIVE],
    ("atc-lms", {"link_loss": 0.5, "idle": 0.5}, {}),
    ("atc-lms", {"link_loss": 0.2, "idle": 0.2}, {}),
    ("cta-lms", {"link_loss": 0.2, "sleep": 0.3, "noise": 0.002}, {"drift": 0.0005}),
    ("incremental-lms", {}, {"drift": 0.003}),
]


def scenario(name, faults, problem, step=0.03, **more):
    return {
        "rounds": 4000,
        "network": {"nodes": 15},
        "problem": {"kind": "linear", "dimension": 16, "noise_spread_db": 10, **problem},
        "faults": faults,
        "algorithms": [{"name": name, "step_size": step}],
        **more,
    }


def shortfall_db(table):
    metrics = orchestrator.run(table)[0].metrics
    return abs(metrics["msd_steady_db"] - metrics["msd_theory_db"])


@pytest.mark.parametrize(("name", "faults", "problem"), CASES)
def test_the_simulator_meets_the_theory(name, faults, problem):
    rounds = 16_000 if name == "incremental-lms" else 4000  # one token gives fewer samples than 15 nodes
    assert shortfall_db(scenario(name, faults, problem, rounds=rounds)) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "faults", "problem"), CASES)
def test_over_many_networks_it_meets_it_closely(name, faults, problem):
    assert shortfall_db(scenario(name, faults, problem, trials=10, rounds=6000, seed=7)) < 0.2


def by_enumeration(strategy, radio, steps, working, dimension, variances, drift, link_noise):
    """Every pattern of waking, working and delivering, each with its own Kronecker products."""
    size, eye = len(steps), np.eye(len(steps))
    chances = np.concatenate([radio.awake, working, radio.delivery])
    transition, forcing = np.zeros((size**2, size**2)), np.zeros(size**2)
    for pattern in map(np.array, itertools.product([0, 1], repeat=len(chances))):
        chance = np.where(pattern, chances, 1 - chances).prod()
        awake, works, delivered = np.split(pattern, [size, 2 * size])
        links = np.zeros((size, size))
        links[radio.receivers, radio.senders] = radio.weights * delivered
        links *= np.outer(awake, awake)
        mix, step = links + np.diag(1 - links.sum(axis=1)), steps * awake * works
        shrink, jitter = np.diag(1 - step), np.diag(np.diag(step**2 * (dimension + 1)).ravel())
        mean, before, after, heard = {
            "atc": (mix @ shrink, eye, mix, 1),
            "cta": (shrink @ mix, mix, eye, (1 - step) ** 2 + step**2 * (dimension + 1)),
            "consensus": (mix + shrink - eye, eye, eye, 1),
        }[strategy]
        transition += chance * (
            np.kron(mean, mean) + np.kron(after, after) @ jitter @ np.kron(before, before)
        )
        noise = after @ np.diag(step**2 * variances) @ after.T
        forcing += chance * (noise + np.diag(heard * link_noise**2 * (links**2).sum(axis=1))).ravel()
    moments = np.linalg.solve(np.eye(size**2) - transition, forcing + transition.sum(axis=1) * drift**2)
    return dimension * np.trace(moments.reshape(size, size)) / size


@pytest.mark.parametrize("strategy", ["atc", "cta", "consensus"])
def test_the_theory_is_exact(strategy):
    edges = np.array([1, 0, 2, 1]), np.array([0, 1, 1, 2])
    radio = Radio(
        *edges, np.array([0.5, 0.3, 0.4, 0.2]), np.array([0.9, 0.5, 0.7, 0.6]), np.array([0.8, 0.6, 1])
    )
    model = strategy, radio, np.array([0.2, 0.1, 0.25]), np.array([0.7, 0.9, 0.5]), 3
    disturbances = np.array([0.01, 0.04, 0.002]), 0.02, 0.05
    expected = by_enumeration(*model, *disturbances)
    assert Recursion(*model).steady_msd(*disturbances) == pytest.approx(expected, rel=1e-5)


def advice(table):
    experiment = Experiment(loading.load(table))
    task = experiment.first.task(experiment.scenario.entries[0])
    return " ".join(task.trial.instance.advise(task.algorithm, task.job))


@pytest.mark.parametrize("name", ["local-lms", *COOPERATIVE])
def test_the_stable_range_is_where_runs_stop_converging(name):
    limit = float(re.search(r"below (\d[\d.]*\d)", advice(scenario(name, {}, {})))[1])
    below, above = (orchestrator.run(scenario(name, {}, {}, limit * k, rounds=800))[0] for k in (0.8, 1.5))
    assert below.status == "budget"
    assert below.metrics["msd_db"] < -5
    assert above.status == "diverged"
    assert "msd_theory_db" not in above.metrics


@pytest.mark.parametrize(
    ("faults", "step", "reason"),
    [
        ({"delay": 1}, 0.03, "does not cover delay"),
        ({"link_loss": 0.1, "burst_length": 3}, 0.03, "does not cover burst_length"),
        ({"nodes": [{"ids": [0], "bias": 1}]}, 0.03, "stuck or biased"),
        ({}, 1e-12, "learns too little"),
    ],
)
def test_nothing_is_predicted_beyond_the_theory(faults, step, reason):
    table = scenario("atc-lms", faults, {}, step, rounds=3)
    assert reason in advice(table)
    assert "msd_theory_db" not in orchestrator.run(table)[0].metrics
