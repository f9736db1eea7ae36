"""A value's recent history."""

import math
from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

Value = TypeVar("Value")

MAX_CHANGES = 8192
MAX_BYTES = 1 << 27


class Timeline(Generic[Value]):
    """Keeps the last MAX_CHANGES changes, or fewer if they hold over MAX_BYTES. Earlier times see the oldest kept."""

    def __init__(self, time_s: float, value: Value) -> None:
        self._times_s = [time_s]
        self._values = [value]
        self._sizes = [0]
        self._bytes = 0

    @property
    def latest(self) -> Value:
        return self._values[-1]

    def set(self, time_s: float, value: Value, size_bytes: int = 0) -> None:
        """`value` holds from `time_s` on, in place of anything planned for then or later."""
        self._drop(slice(bisect_left(self._times_s, time_s), None))
        self._times_s.append(time_s)
        self._values.append(value)
        self._sizes.append(size_bytes)
        self._bytes += size_bytes
        while len(self._values) > MAX_CHANGES or (self._bytes > MAX_BYTES and len(self._values) > 1):
            self._drop(slice(1))

    def at(self, time_s: float) -> tuple[Value, float, float]:
        """The value at `time_s`, when it was set, and when it ends."""
        if len(self._values) == 1:  # the usual case on a virtual clock, and each capture asks several times
            return self._values[0], self._times_s[0], math.inf
        index = self._index(time_s)
        until_s = self._times_s[index + 1] if index + 1 < len(self._times_s) else math.inf
        return self._values[index], self._times_s[index], until_s

    def forget_before(self, time_s: float) -> None:
        if len(self._times_s) > 1:
            self._drop(slice(self._index(time_s)))

    def _index(self, time_s: float) -> int:
        return max(bisect_right(self._times_s, time_s) - 1, 0)

    def _drop(self, entries: slice) -> None:
        self._bytes -= sum(self._sizes[entries])
        del self._times_s[entries], self._values[entries], self._sizes[entries]
