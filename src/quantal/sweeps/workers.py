"""Who runs a sweep's parts: this machine's threads, or a Dask cluster."""

import concurrent.futures as futures
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import pyarrow as pa

from quantal.sweeps.folder import Part


@contextlib.contextmanager
def workers_of(client: Any) -> Iterator[tuple[futures.Executor, int]]:
    if client is None:
        cores = os.process_cpu_count() or 1
        # Two threads to a GPU keep it busy while one of them builds a table.
        workers = (
            max(cores, jax.local_device_count())
            if jax.default_backend() == "cpu"
            else 2 * jax.local_device_count()
        )
        pool = futures.ThreadPoolExecutor(workers)
        try:
            yield pool, workers
        finally:
            pool.shutdown(cancel_futures=True)
    elif isinstance(client, str):
        try:
            from distributed import Client
        except ImportError:
            raise ValueError("a scheduler needs Dask, which the 'dask' extra installs") from None
        with Client(client, set_as_default=False) as connected, workers_of(connected) as remote:
            yield remote
    else:
        remote_pool = client.get_executor(pure=False)
        try:
            # Workers of a job queue may not have started yet, so keep plenty of work waiting.
            yield remote_pool, max(32, sum(client.nthreads().values()))
        finally:
            remote_pool.shutdown(wait=False)


def as_finished(
    parts: Iterator[Part], submit: Callable[[Part], futures.Future], workers: int
) -> Iterator[tuple[Part, pa.Table]]:
    """Only a few parts are in flight at once, which keeps memory flat."""
    pending: dict[futures.Future, Part] = {}
    while pending := pending | {
        submit(part): part for part in itertools.islice(parts, 2 * workers - len(pending))
    }:
        for future in futures.wait(pending, return_when=futures.FIRST_COMPLETED).done:
            yield pending.pop(future), future.result()
