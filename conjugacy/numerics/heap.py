"""Keep arrays of a few megabytes cheap to allocate."""

import numpy as np

LARGEST_KEPT = 31 << 20  # bytes; glibc's own limit is 32 MB


def reuse_freed_arrays() -> None:
    """Make the allocator keep freed memory, where it would return it and fault it in again.

    glibc keeps up to twice the size of the largest block that has been freed so far. In a loop over
    batches, the page faults otherwise take longer than the arithmetic.
    """
    np.empty(LARGEST_KEPT, np.uint8)


def aligned_empty(rows: int, columns: int) -> np.ndarray:
    """An empty array that starts on a cache line.

    A kernel's large results are made here, because NumPy asks for huge pages and Numba does not.
    """
    buffer = np.empty(rows * columns + 8)
    start = -buffer.__array_interface__["data"][0] % 64 // 8
    return buffer[start : start + rows * columns].reshape(rows, columns)
