"""Tunes glibc's malloc to reuse freed memory.

By default it returns large blocks to Linux, and the next allocation pays for page faults and for
zeroing again. With another C library, these functions do nothing.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # options of mallopt, from malloc.h


def reuse_buffers() -> None:
    """Reuses blocks of up to 32 MiB, such as images and chunks of files."""
    _mallopt({_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 256 << 20})


def reuse_everything() -> None:
    """Reuses blocks of any size, for work that needs the same gigabytes over and over.

    The process then stays at its peak memory.
    """
    _mallopt({_MMAP_MAX: 0, _TRIM_THRESHOLD: -1})


def _mallopt(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
