"""Copying into a batch."""

from numba import float32, types

from fastvision.image.kernels import simd
from fastvision.image.kernels.allocation import LINE_BYTES
from fastvision.image.kernels.common import Floats
from fastvision.image.kernels.compiling import kernel

_LANES = LINE_BYTES // 4


@kernel(types.Array(float32, 1, "C", readonly=True), float32[::1])
def copy_past_caches(source: Floats, out: Floats) -> None:
    """`out` is as long as `source`, in whole cache lines. Caching it would evict the decoder after every sample."""
    for at in range(0, len(out), _LANES):
        simd.stream(out, at, simd.load(source, at, _LANES))
    simd.end_streaming()
