"""An objective is a function from the powers of several receivers or tones to a score, whether ours or the user's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from calibration.estimates import Real
from firmware_interface.errors import InputError
from testbed.store.own_code import OwnCode, is_reference, own_code

LEAST_POWER = 1e-300
"""This floor keeps the decibels of a perfect null finite."""


def lowest_db(levels: Real) -> Real:
    return 10 * np.log10(np.maximum(levels.min(axis=-1), LEAST_POWER))


def sum_rate(snrs: Real) -> Real:
    return np.log2(1 + snrs).sum(axis=-1)


def secrecy_rate(snrs: Real) -> Real:
    """The first receiver's rate less the strongest other's. It may be negative, so that it still ranks patterns."""
    return np.log2((1 + snrs[..., 0]) / (1 + snrs[..., 1:].max(axis=-1)))


def capacity(snrs: Real) -> Real:
    """The mean rate over the tones, with the same power sent on every tone."""
    return np.log2(1 + snrs).mean(axis=-1)


@dataclass(frozen=True, eq=False)
class Objective:
    name: str
    function: Callable[[Real], Any]
    """Ours get each power over its noise power, where that is known. The user's gets the powers."""
    unit: str = ""
    over: Literal["receivers", "tones"] | None = None
    needs_noise: bool = False
    code: OwnCode | None = None
    """The source of an objective of the user's."""


_BUILT_IN = {
    objective.name: objective
    for objective in (
        Objective("weakest", lowest_db, "dB", "receivers"),
        Objective("sum-rate", sum_rate, "bit/s/Hz", "receivers", needs_noise=True),
        Objective("secrecy-rate", secrecy_rate, "bit/s/Hz", "receivers", needs_noise=True),
        Objective("capacity", capacity, "bit/s/Hz", "tones", needs_noise=True),
        Objective("worst-tone", lowest_db, "dB", "tones"),
    )
}
OBJECTIVES = tuple(_BUILT_IN)

GivenObjective = str | Callable[..., Any] | Objective
"""One of `OBJECTIVES`, a function, or "file.py:name"."""


def objective_named(objective: GivenObjective, folder: str | Path = ".") -> Objective:
    if isinstance(objective, Objective):
        return objective
    if isinstance(objective, str) and objective.lower() in _BUILT_IN:
        return _BUILT_IN[objective.lower()]
    if not (callable(objective) or is_reference(objective)):
        raise InputError(
            f"objective = {objective!r:.80} is not one of {', '.join(OBJECTIVES)}, nor a function, nor one named as "
            '"file.py:name"'
        )
    code = own_code(objective, "objective", Path(folder))
    try:
        inspect.signature(code.function).bind("powers")
    except TypeError as error:
        raise InputError(f"the objective {code.name} must take one argument, the powers: {error}") from None
    except ValueError:  # a compiled function may not tell
        pass
    return Objective(code.name, code.function, code=code)
