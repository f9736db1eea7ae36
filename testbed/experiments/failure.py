"""An exception that ends a run, on its way from the point that raised it to the user."""

import pickle
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from firmware_interface.errors import RisTestbedError


@dataclass
class Failure:
    error: BaseException
    own_frames: str
    """The traceback from the user's function on. It is empty if none was running."""
    has_travelled: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        frames = traceback.extract_tb(error.__traceback__)
        calls = [index for index, frame in enumerate(frames) if _calls_own_code(frame)]
        return cls(error, "".join(traceback.format_list(frames[calls[0] + 1 :])) if calls else "")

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


def _calls_own_code(frame: traceback.FrameSummary) -> bool:
    return frame.name == "__call__" and Path(frame.filename).name == "own_code.py"
