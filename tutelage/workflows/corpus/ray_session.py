"""A connection to the Ray cluster at RAY_ADDRESS, or else to a private Ray on this machine's loopback."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from tutelage_core.errors import TutelageError, UsageError


@contextmanager
def ray_session() -> Iterator[None]:
    """A Ray that the caller has already started is used as it is, and left running."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith(("ray://", "http://", "https://")):
        raise UsageError(
            f"RAY_ADDRESS is {address}, and Ray Data must be driven from a node of the cluster. "
            "Run this command there with RAY_ADDRESS=auto, or send it with `ray job submit`."
        )
    _knock(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # Read at import. Despite its name, this is what binds Ray to loopback on every system.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        # With the dashboard and usage reports off, Ray still starts an API server whose one
        # remaining job is to query the cloud providers' metadata addresses. No option stops that.
        with patch("ray._private.node.Node.start_api_server"):
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise _no_cluster(address) from error
    except Exception as error:  # Ray raises the bare class when its start times out on a busy machine
        ray.shutdown()
        raise TutelageError(
            f"Ray did not start ({error}). Run the same command again, or leave --engine out."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself would keep trying a wrong address for many minutes."""
    host, _, port = address.rpartition(":")
    if port.isdecimal():
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise _no_cluster(address) from error


def _no_cluster(address: str) -> UsageError:
    return UsageError(
        f"No Ray cluster answers at RAY_ADDRESS={address}. Correct it, or unset it to use this machine."
    )
