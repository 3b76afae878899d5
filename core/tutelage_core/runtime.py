"""The one place that imports ONNX Runtime, and the thread count that every pool follows."""

import os
from typing import Any


def onnxruntime() -> Any:
    """The module, with the usage reports that it sends by default switched off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def usable_cores() -> int:
    """Physical cores that this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count(only_physical_cores=True))
