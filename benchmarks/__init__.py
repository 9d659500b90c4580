"""Run each from the top of a checkout, as `python -m benchmarks.bench_NAME`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
