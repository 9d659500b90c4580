"""Where training runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def training_device() -> torch.device:
    """CUDA when present. On a CPU, one thread unless OMP_NUM_THREADS says otherwise.

    These networks are too small for a second thread to gain much; cores do more on separate runs.
    """
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    # Adam's moments decay into denormal numbers, which are many times slower to multiply.
    torch.set_flush_denormal(True)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def quick_products() -> Iterator[None]:
    """Lets torch take its quickest kernel for float32 matrix products, which may round their inputs.

    On an AMD CPU with AVX-512 that is oneDNN's, twice as quick as MKL's and as exact. Elsewhere it may be TF32 or
    bfloat16, which training bears and the export's check would not. An Intel CPU keeps MKL's: on Ice Lake, a step
    took 1.2 to 1.9 times as long with oneDNN's.
    """
    before = torch.get_float32_matmul_precision()
    if torch.cuda.is_available() or "Intel" not in str(torch.cpu.get_capabilities().get("cpu_name")):
        torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
