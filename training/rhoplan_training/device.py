"""Where training runs."""

import os

import torch


def training_device() -> torch.device:
    """CUDA when present. On a CPU, one thread unless OMP_NUM_THREADS says otherwise.

    These networks are too small for a second thread to pay; cores do more on separate runs.
    """
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    # Adam's moments decay into denormal numbers, which are many times slower to multiply.
    torch.set_flush_denormal(True)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
