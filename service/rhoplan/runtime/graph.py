"""One graph of a bundle, ready to run."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from threading import Timer
from typing import Any, Literal

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.manifest import WEIGHTS_FILE
from rhoplan.errors import BadBundle, RhoplanError

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

# Called before every run of a graph. A server sets one that raises once its client has gone.
interrupt: ContextVar[Callable[[], None] | None] = ContextVar("interrupt", default=None)


@dataclass(frozen=True)
class RuntimeOptions:
    provider: Literal["cpu", "cuda"] = "cpu"
    threads: int = 1  # For one graph. Cores do more on separate requests than inside one.
    compiled: bool = True  # Whether a state model on the CPU steps by its kernel. Its graphs are the reference.

    def __post_init__(self) -> None:
        if _PROVIDERS[self.provider] not in onnxruntime.get_available_providers():
            raise RhoplanError(
                f"this onnxruntime has no {_PROVIDERS[self.provider]}: install onnxruntime-gpu in its place"
            )


@cache
def _configured(provider: str) -> tuple[str, dict[str, str]]:
    if provider != _PROVIDERS["cuda"]:
        return provider, {}
    onnxruntime.preload_dlls()  # It does not otherwise find the CUDA libraries that pip installed.
    return provider, {"use_tf32": "0"}  # TF32 keeps 10 bits, and its errors would be as large as a good model's.


class Graph:
    """Call it with the graph's inputs in order. Safe to call from several threads."""

    def __init__(self, files: Mapping[str, bytes], name: str, options: RuntimeOptions, *, pooled: bool = False) -> None:
        """`pooled` reuses buffers, which keeps them in cache. It never frees them, so bound the batch size."""
        self.name = name
        settings = onnxruntime.SessionOptions()
        # Left alone, the pool is sized from the host rather than the container, and spins when idle.
        settings.intra_op_num_threads = options.threads
        settings.inter_op_num_threads = 1
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.enable_mem_pattern = settings.enable_cpu_mem_arena = pooled
        settings.log_severity_level = 4
        if (weights := files.get(WEIGHTS_FILE)) is not None:
            settings.add_external_initializers_from_files_in_memory([WEIGHTS_FILE], [weights], [len(weights)])
        provider = _PROVIDERS[options.provider]
        try:
            self._session = onnxruntime.InferenceSession(
                files[f"{name}.onnx"], settings, providers=[_configured(provider)], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BadBundle(f"{name}.onnx does not load: {error}") from error
        if provider not in self._session.get_providers():
            raise RhoplanError(f"{provider} did not start, and {name}.onnx would have run on the CPU")
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def __call__(self, *inputs: NDArray[np.number[Any]]) -> Floats:
        """The graph's only output."""
        if check := interrupt.get():
            check()
        (output,) = self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))
        return output

    def within(self, limit_s: float, *inputs: Floats) -> Floats:
        """For a graph that may never end. Raises TimeoutError between two of its nodes, once `limit_s` has passed."""
        options = onnxruntime.RunOptions()
        timer = Timer(limit_s, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)), options)[0]
        except Exception as error:
            if options.terminate:
                raise TimeoutError from error
            raise
        finally:
            timer.cancel()
