"""The user's code that a node was started with. A request only picks from it, by name and digest."""

import ast
import hashlib
import inspect
import linecache
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from firmware_interface.errors import InputError
from firmware_interface.user_code import load_reference
from testbed.rig.nodes.failures import own_traceback
from testbed.rig.nodes.service import Service, own_services
from testbed.store.function_source import is_own_module
from testbed.store.own_code import OwnCode, own_code

Function = Callable[..., Any]
T = TypeVar("T")

_PLAIN_VALUES = (type(None), bool, int, float, complex, str, bytes)


class HostedCode:
    """Runs `files`, and notes their digests at once, so that a later edit on the disk changes nothing."""

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self.files = [Path(file).expanduser().resolve() for file in files]
        self._functions: dict[str, dict[str, Function]] = {}
        self._services: dict[str, dict[str, type[Service]]] = {}
        self._classes: dict[str, dict[str, type]] = {}
        for file in self.files:
            for attribute, value in _run(file).items():
                if _is_own_function(value):
                    # A coordinator may name the function by its file, or hold the function itself.
                    for code in (own_code(f"{file}:{attribute}", "--code"), own_code(value, "--code")):
                        self._functions.setdefault(code.name, {})[function_digest(code)] = value
                elif _is_own_modem_part(value):
                    self._classes.setdefault(value.__qualname__, {})[class_digest(value)] = value
        for service in own_services() if self.files else ():
            self._services.setdefault(service.__qualname__, {})[class_digest(service)] = service

    @property
    def names(self) -> list[str]:
        return sorted({*self._functions, *self._services, *self._classes})

    def function(self, name: str, digest: str) -> Function:
        return self._pick(self._functions, "function", name, digest)

    def service(self, name: str, digest: str) -> type[Service]:
        """`name` is the class's own, since the coordinator may have the same file as a script or a module."""
        return self._pick(self._services, "service", name, digest)

    def own_class(self, name: str, digest: str) -> type:
        return self._pick(self._classes, "class", name, digest)

    def _pick(self, hosted: dict[str, dict[str, T]], kind: str, name: str, digest: str) -> T:
        versions = hosted.get(name, {})
        if digest not in versions:
            raise self._refusal(kind, name, is_known=bool(versions))
        return versions[digest]

    def _refusal(self, kind: str, name: str, is_known: bool) -> InputError:
        started = f"It was started with {', '.join(map(str, self.files)) or 'no --code'}."
        cause = f"it has no {kind} {name[:200]!r}, and loads no code on request"
        if is_known:
            cause = f"its {kind} {name!r} differs from the coordinator's, which could change the results"
        return InputError(
            f"{cause}. {started} Copy the coordinator's file to the node's host, and start the node again with "
            "`--code FILE.py`."
        )


def function_digest(code: OwnCode) -> str:
    """The digest also covers the lists and dicts that the function reads, since the node has its own copies."""
    if not code.keeps_state:
        return code.digest
    return _digest([code.digest, ast.unparse(ast.parse(code.source))])


def class_digest(kind: type) -> str:
    """A digest of the methods and plain attributes of a class and its bases, with the helpers and constants used."""
    parts = []
    for base in kind.__mro__:
        if base is object or base.__module__.partition(".")[0] in ("testbed", "calibration"):
            continue
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if inspect.isfunction(function):
                if inspect.unwrap(function).__code__.co_filename == "<string>":  # a dataclass wrote it
                    continue
                parts += [name, own_code(function, name).digest]
            elif _is_plain(member) and not name.startswith("__"):
                parts += [name, repr(member)]
    return _digest(parts)


def _run(file: Path) -> dict[str, Any]:
    if file.suffix != ".py" or not file.is_file():
        raise InputError(f"--code {file} is not a Python file: give the .py file that defines your functions")
    # An entry without a time never expires, so a traceback shows the lines that ran even after an edit.
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines(keepends=True)
    linecache.cache[str(file)] = (0, None, lines, str(file))
    try:
        return dict(load_reference(f"{file}:__dict__", "--code"))
    except InputError as error:
        raise InputError(f"--code {file} cannot be loaded:\n{own_traceback(error.__cause__ or error)}") from None


def _is_own_function(value: Any) -> bool:
    """What the file imports from a library is not on offer."""
    function = value.func if isinstance(value, partial) else value
    is_function = callable(function) and not isinstance(function, type)
    return is_function and is_own_module(getattr(function, "__module__", None))


def _is_own_modem_part(value: Any) -> bool:
    """A subclass of `Waveform` or `Code`, known by its bases' modules since this package may not import them."""
    bases = value.__mro__ if isinstance(value, type) and not value.__module__.startswith("testbed.") else ()
    return any(base.__module__.startswith("testbed.phy.") for base in bases)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN_VALUES)


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
