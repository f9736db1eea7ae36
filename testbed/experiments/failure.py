"""An exception that ends a run, on its way from the point that raised it to the user."""

import pickle
import traceback
from dataclasses import dataclass
from typing import Any, NoReturn

from firmware_interface.errors import RisTestbedError
from testbed.store.function_source import is_library


@dataclass
class Failure:
    error: BaseException
    own_frames: str
    """The traceback from the user's function on. It is empty if none was running."""
    has_travelled: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        step = error.__traceback__
        while step and is_library(step.tb_frame.f_globals.get("__name__")):
            step = step.tb_next
        return cls(error, "".join(traceback.format_tb(step)) if step else "")

    def __str__(self) -> str:
        return f"{type(self.error).__name__}: {self.error}"

    def __reduce__(self) -> tuple[Any, ...]:
        """A traceback does not travel, nor does an exception of a class that only the user's file defines."""
        try:
            error = pickle.loads(pickle.dumps(self.error))
        except Exception:  # an exception's own pickling can fail in any way
            error = RuntimeError(str(self))
        frames = self.own_frames or "".join(traceback.format_tb(self.error.__traceback__))
        is_explained = isinstance(error, RisTestbedError) and not self.own_frames
        return Failure, (error, "" if is_explained else frames, True)

    def raise_again(self) -> NoReturn:
        # The command line prints our errors and the system's without their tracebacks.
        if self.own_frames and (self.has_travelled or isinstance(self.error, RisTestbedError | OSError)):
            self.error.add_note(f"It was raised here:\n{self.own_frames.rstrip()}")
        raise self.error
