"""Connect to a Dask cluster, and make sure that it can do the work. Dask itself would wait for ever."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rmpcgen.errors import InputError
from rmpcgen.version import VERSION

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 120


def require_ready(client: Any) -> None:
    """The scheduler unpacks each task and a worker runs it, so all need this very version."""

    def installed() -> str:  # an inner function travels as code, so it also runs where rmpcgen is missing
        import importlib

        try:
            importlib.import_module("rmpcgen.teacher")
            return f"has rmpcgen {importlib.import_module('rmpcgen.version').VERSION}"
        except Exception as error:
            return f"cannot import rmpcgen ({error})"

    address = client.scheduler.address
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError as error:
        raise InputError(f"The Dask scheduler at {address} has no workers: start some.") from error
    found = {f"scheduler at {address}": client.run_on_scheduler(installed)}
    found |= {f"worker at {where}": state for where, state in client.run(installed, on_error="ignore").items()}
    for who, state in found.items():
        if state != f"has rmpcgen {VERSION}":
            raise InputError(f"The Dask {who} {state}: install rmpcgen {VERSION} there, and restart it.")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install rmpcgen with its [cluster] extra.") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        require_ready(client)
        yield client
