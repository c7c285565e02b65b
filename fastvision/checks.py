"""Checks of arguments that several packages take."""

import math
from typing import Any


def check_whole(name: str, value: Any, lowest: int, highest: float = math.inf) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not lowest <= value <= highest:
        allowed = f"{lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name}={value!r}: it must be a whole number, {allowed}")
