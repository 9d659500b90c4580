"""ONNX Runtime sessions and the meter: the only code that runs a graph."""

import os

# onnxruntime reads this once, when it is imported, and otherwise sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
