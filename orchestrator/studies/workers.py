"""Spreads runs over this machine's cores or a Dask cluster."""

import importlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from typing import TypeVar

from node_agent.errors import InputError, RunError
from node_agent.processes import serve_parent
from orchestrator.studies import runs
from orchestrator.studies.runs import PlannedRun, Setup
from orchestrator.studies.store import Store

Job = TypeVar("Job")
Answer = TypeVar("Answer")

#: Called with how many runs are finished, and how many there are.
Progress = Callable[[int, int], None]

#: More threads would change the last digits, and fight over the cores.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Pool:
    executor: Executor
    size: int
    lost: tuple[type[Exception], ...]  # what a job raises when its worker dies

    def check(self, setups: Iterable[Setup]) -> None:
        """Raises `InputError` with every scenario's problems, each once."""
        refusals = dict(self._map(runs.check, setups))
        causes = {
            problem.removeprefix(setup.origin): problem
            for setup in sorted(refusals, key=lambda setup: setup.origin, reverse=True)
            for problem in refusals[setup]
        }
        if causes:
            raise InputError(*sorted(causes.values()))

    def complete(self, wanted: Sequence[PlannedRun], store: Store, progress: Progress) -> None:
        """Perform the runs that the store lacks."""
        unique = {run.key: run for run in wanted}
        finished = store.finished()
        missing = [run for key, run in unique.items() if key not in finished]
        done = len(unique) - len(missing)
        progress(done, len(unique))
        for batch, outcomes in self._map(runs.perform, self._batches(missing)):
            store.add(batch, outcomes)
            done += len(batch)
            progress(done, len(unique))

    def _batches(self, missing: Sequence[PlannedRun]) -> list[list[PlannedRun]]:
        """A trial's algorithms share a job and its data, but the last are split, to idle no worker."""
        trials = [list(batch) for _, batch in groupby(missing, lambda run: (run.setup, run.trial))]
        return trials[: -self.size] + [[run] for batch in trials[-self.size :] for run in batch]

    def _map(self, function: Callable[[Job], Answer], jobs: Iterable[Job]) -> Iterator[tuple[Job, Answer]]:
        """In order of completion, with only a few jobs queued for each worker."""
        waiting = iter(jobs)
        running: dict[Future[Answer], Job] = {}
        try:
            while True:
                for job in islice(waiting, 4 * self.size - len(running)):
                    running[self.executor.submit(function, job)] = job
                if not running:
                    return
                finished = wait(running, return_when=FIRST_COMPLETED).done
                for future in sorted(finished, key=lambda one: one.cancelled() or bool(one.exception())):
                    yield running.pop(future), future.result()
        except self.lost as error:
            raise RunError(
                "a worker was lost, perhaps for want of memory; the same command resumes the study"
            ) from error


def pool(workers: int | None, dask: str | None) -> AbstractContextManager[Pool]:
    """So many processes, by default one a core, or the Dask cluster at an address."""
    if workers is not None and (dask or workers < 1):
        raise InputError("--workers: must be at least 1, and is not for --dask, whose cluster has its own")
    return _cluster(dask) if dask else _processes(workers)


@contextmanager
def _processes(workers: int | None) -> Iterator[Pool]:
    import loky

    size = min(workers or loky.cpu_count(), 4 * loky.cpu_count())
    executor = loky.ProcessPoolExecutor(
        size, initializer=serve_parent, initargs=(os.getpid(),), env=ONE_THREAD
    )
    try:
        with warnings.catch_warnings():
            # loky replaces a worker that has grown by 300 MB, as a large run makes it, and warns of a leak.
            warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", UserWarning)
            yield Pool(executor, size, (BrokenExecutor,))
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def _cluster(address: str) -> Iterator[Pool]:
    try:
        distributed = importlib.import_module("distributed")
    except ImportError as error:
        raise InputError("--dask: needs Dask; install it with `pip install 'consensor[dask]'`") from error
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--dask {address}: no scheduler answers there: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * CONNECT_TIMEOUT_S)
        except TimeoutError as error:
            raise RunError(f"--dask {address}: the cluster has no workers") from error
        size = sum(client.nthreads().values())
        yield Pool(client.get_executor(pure=False), size, (distributed.KilledWorker, CancelledError))
