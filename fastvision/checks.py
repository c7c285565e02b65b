"""Checks of arguments that several packages take."""

import math
import os
from typing import Any


def check_whole(name: str, value: Any, lowest: int, highest: float = math.inf) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not lowest <= value <= highest:
        allowed = f"{lowest} or more" if highest == math.inf else f"from {lowest} to {highest:.0f}"
        raise ValueError(f"{name}={value!r}: it must be a whole number, {allowed}")


def megabytes(variable: str, default_bytes: int, highest_bytes: float = math.inf) -> int:
    """The bytes that an environment variable states in MiB."""
    setting = os.environ.get(variable)
    if setting is None:
        return default_bytes
    check_whole(variable, int(setting) if setting.isdecimal() else setting, 0, highest_bytes / 2**20)
    return int(setting) << 20


def check_choice(name: str, value: Any, allowed: tuple[Any, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{name}={value!r}: use one of {', '.join(map(repr, allowed))}")
