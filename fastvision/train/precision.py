"""Which precisions are worth using on this CPU."""

import warnings
from typing import Literal, TypeVar

Precision = TypeVar("Precision")


def usable_precision(precision: Precision) -> Precision | Literal["32-true"]:
    """The precision to train with on this CPU: the same, or "32-true" with a warning if it would emulate bfloat16.

    Args:
        precision: One of Lightning's, such as "bf16-mixed".
    """
    if not str(precision).startswith("bf16"):
        return precision
    from fastvision.train.lightning import internals

    if internals.cpu_has_bfloat16():
        return precision
    warnings.warn(
        f"precision={precision!r} needs a CPU with AVX-512 BF16, AMX or Arm's BF16. This one would emulate it, many "
        "times slower, so float32 is used.",
        stacklevel=2,
    )
    return "32-true"
