"""How every comparison sets PyTorch up."""

import ctypes
import platform

import torch


def configure(threads: int, keep_freed_memory: bool) -> None:
    """Sets up PyTorch as its tuning guide advises."""
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    if keep_freed_memory and platform.libc_ver()[0] == "glibc":
        # By default glibc returns each large tensor to the kernel, and the next one pays for page faults.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
