"""The simulator: one host that holds every node."""

import time

import msgspec
import numpy as np

from node_agent.runtime.host import Host
from orchestrator.core.experiment import Task
from orchestrator.core.observer import Observer, Record
from orchestrator.runners.base import Runner


class Simulator(Runner):
    def run(self, task: Task, observer: Observer, record: Record) -> None:
        job, listener = task.job, observer.listener
        data = [task.data(node) for node in range(job.topology.size)]
        began = time.perf_counter()
        try:
            host = Host(job, task.algorithm, np.arange(job.topology.size), data)
            while not (job.records(host.round) and observer.see(host.snapshot())):
                for command in () if task.algorithm.central else listener.commands():
                    event = msgspec.structs.replace(command, round=host.round + 1)
                    host.timeline.add(event)
                    observer.add_event(event)
                host.emit(host.round + 1)
                host.absorb()
                if listener.pace_s and not task.algorithm.central:
                    time.sleep(listener.pace_s)
                    began += listener.pace_s
        finally:
            record.seconds = time.perf_counter() - began - observer.seconds


RUNNER = Simulator
