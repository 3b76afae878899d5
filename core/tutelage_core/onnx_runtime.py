"""The one place that imports ONNX Runtime."""

import os
from typing import Any


def onnxruntime() -> Any:
    """The module, with the usage reports that it sends by default switched off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime
