"""Keeps the C allocator from handing back the memory that the next operation will ask for again."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # as in glibc's malloc.h


@cache
def keep_freed_memory() -> None:
    """Once, for the process. With glibc's defaults, a quarter of a search's time goes to page faults."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**29), (_TOP_PAD, 2**26)):
            ctypes.CDLL(None).mallopt(setting, size)
