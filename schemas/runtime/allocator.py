"""Has glibc reuse freed memory. What it hands back to Linux must be faulted in and zeroed anew."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # from malloc.h


def reuse_buffers() -> None:
    """Blocks of up to 32 MiB, such as images and pieces of files."""
    _set({_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 256 << 20})


def reuse_everything() -> None:
    """For work that needs the same gigabytes over and over. The process stays at its peak."""
    _set({_MMAP_MAX: 0, _TRIM_THRESHOLD: -1})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
