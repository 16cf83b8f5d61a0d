"""A connection to a Dask cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepwatch.errors import BadArgumentError, StepwatchError

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 300


@contextmanager
def dask_client(address: str, job: str) -> Iterator[Any]:
    """Once it has a worker. Dask gives a dead worker's tasks to another."""
    try:
        import distributed
    except ImportError:
        raise StepwatchError('--scheduler needs Dask: pip install "dask[distributed]"') from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise BadArgumentError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            yield client
        except Exception as error:
            raise StepwatchError(
                f"{job} failed on the cluster: {type(error).__name__}: {error}"
            ) from error
