"""A connection to the Ray cluster at RAY_ADDRESS, or else to a private Ray on this machine's loopback."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from tutelage_core.errors import UsageError


@contextmanager
def ray_session() -> Iterator[None]:
    """A Ray that the caller has already started is used as it is, and left running."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith(("ray://", "http://", "https://")):
        raise UsageError(
            f"RAY_ADDRESS is {address}, and Ray Data must be driven from a node of the cluster. "
            "Run this command there with RAY_ADDRESS=auto, or send it with `ray job submit`."
        )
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
        raise UsageError(
            f"No Ray cluster answers at RAY_ADDRESS={address}. Correct it, or unset it to use this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()
