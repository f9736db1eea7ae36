"""An exception of the user's code on a node, as data from which the coordinator raises its like."""

import builtins
import traceback
from contextlib import suppress
from typing import Self

import msgspec

from firmware_interface.errors import DeviceError, InputError, RisTestbedError
from testbed.rig.nodes.messages import ERRORS
from testbed.rig.nodes.plain_data import Packed, pack, unpack

_KINDS: dict[str, type[Exception]] = {
    name: kind for name, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, Exception)
} | ERRORS


class RemoteFailure(msgspec.Struct):
    """A class that is neither Python's nor ours arrives as its nearest base that is, so that no code has to load."""

    kind: str
    arguments: Packed
    trace: str
    device: str | None = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        bases = [kind for kind in type(error).__mro__ if _KINDS.get(kind.__name__) is kind]
        device = error.device if isinstance(error, DeviceError) else None
        if bases and bases[0] is type(error):
            with suppress(InputError):
                arguments = error.args
                if isinstance(error, OSError) and error.filename:
                    arguments += (str(error.filename),)
                return cls(type(error).__name__, pack(arguments, "an error"), own_traceback(error), device)
        # These take more than a message.
        kinds = [kind.__name__ for kind in bases if not issubclass(kind, UnicodeError | ExceptionGroup)]
        message = pack((f"{type(error).__name__}: {error}",), "an error")
        return cls(kinds[0] if kinds else "RuntimeError", message, own_traceback(error), device)

    def as_error(self, where: str) -> Exception:
        error = _KINDS.get(self.kind, RisTestbedError)(*unpack(self.arguments))
        if isinstance(error, DeviceError):
            error.device = self.device
        error.add_note(f"It was raised {where}:\n{self.trace}")
        return error


def own_traceback(error: BaseException) -> str:
    """From the first frame that is not this package's."""
    first = error.__traceback__
    while first is not None and first.tb_frame.f_globals.get("__name__", "").startswith("testbed."):
        first = first.tb_next
    return "".join(traceback.format_exception(type(error), error, first)).rstrip()
