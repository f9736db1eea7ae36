"""A function of the user's, with the source that a run keeps and the digest that tells when it has changed."""

import ast
import difflib
import hashlib
import io
import marshal
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle
import msgspec

from firmware_interface.errors import InputError
from firmware_interface.user_code import load_reference
from testbed.store.folders import write_atomically
from testbed.store.function_source import FunctionSource, is_own_module

CODE_FOLDER = "code"

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):[A-Za-z_][\w.]*")
_registering = threading.Lock()


class CodeRecord(msgspec.Struct, frozen=True):
    """What a run's record says of a function. Nothing has to run to read it."""

    name: str
    digest: str
    reference: str
    """Names the kept copy, relative to the run folder."""
    missing: list[str] = []
    """What the kept copy lacks to run by itself, such as an open instrument of a notebook."""

    @property
    def file(self) -> str:
        return self.reference.rpartition(":")[0]

    @property
    def version(self) -> str:
        """The name of the folder under `code/` that holds the copy."""
        return Path(self.file).parent.name


@dataclass(frozen=True, eq=False)
class OwnCode:
    """Call it as the function itself. `own_code` makes one."""

    function: Callable[..., Any]
    name: str
    files: dict[str, str] = field(repr=False)
    """Source by file name. The first file defines `attribute`."""
    attribute: str
    digest: str
    """Comments and layout are no part of it."""
    missing: tuple[str, ...]
    state: frozenset[str]
    """The lists, dicts and other objects outside itself that it uses, of which a worker would have only a copy."""
    modules: frozenset[str]
    """The user's own, which another host cannot import."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    @property
    def source(self) -> str:
        return next(iter(self.files.values()))

    @property
    def keeps_state(self) -> bool:
        return bool(self.state)

    @property
    def record(self) -> CodeRecord:
        reference = f"{self._folder()}/{next(iter(self.files))}:{self.attribute}"
        return CodeRecord(self.name, self.digest, reference, list(self.missing))

    def keep(self, run_folder: Path) -> CodeRecord:
        """Write the source into the run folder. Each version has a folder of its own, and is written once."""
        for name, text in self._kept_files().items():
            path = run_folder / self._folder() / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, text.encode())
        return self.record

    def difference_from(self, earlier: CodeRecord, run_folder: Path) -> str:
        """The first lines that differ from the copy that the run kept, for an error's text."""
        main, lines = run_folder / earlier.file, []
        for index, (name, now) in enumerate(self._kept_files().items()):
            path = main.parent / name if index else main
            before = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else now
            lines += list(difflib.unified_diff(before.splitlines(), now.splitlines(), n=0, lineterm=""))[2:]
        return "\n".join([line[:120] for line in lines if not line.startswith("@@")][:8])

    def _folder(self) -> str:
        """The functions of one file share its copy, so that they share its variables when the run is repeated."""
        return f"{CODE_FOLDER}/{_digest([*self.files, *self._kept_files().values()])}"

    def _kept_files(self) -> dict[str, str]:
        if not self.missing:
            return self.files
        refusal = f"this copy of {self.name} lacks {', '.join(self.missing)}: complete it, or use your own function"
        return self.files | {next(iter(self.files)): f"{self.source}\nraise NotImplementedError({refusal!r})\n"}


def is_reference(value: object) -> bool:
    """Whether it has the form "file.py:name" or "package.module:name". Rule out names like "search:greedy" first."""
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def own_code(given: "Callable[..., Any] | str | OwnCode", key: str, folder: Path = Path()) -> OwnCode:
    """A callable, or what a reference names, whose file then runs. The file is relative to `folder`.

    `key` is where the user gave it, for errors.
    """
    if isinstance(given, OwnCode):
        return given
    if callable(given):
        return _from_callable(given)
    if not is_reference(given):
        raise InputError(f'{key} = {str(given)[:80]!r} is not a function: give one, or name it as "file.py:name"')
    place, _, attribute = given.rpartition(":")
    path = (folder / Path(place).expanduser()).resolve() if place.endswith(".py") else None
    function = load_reference(f"{path or place}:{attribute}", key)
    if not callable(function):
        raise InputError(f'{key} = "{given}" is of type {type(function).__name__}: name a function')
    if path is None:
        return _from_callable(function)
    files, used = _with_neighbours(path), FunctionSource(function)
    digest = _digest([attribute, *map(_without_comments, files.values())])
    name = attribute.rpartition(".")[2]
    return OwnCode(function, name, files, attribute, digest, (), frozenset(used.state), frozenset(used.modules))


def kept_together(codes: Mapping[str, OwnCode]) -> dict[str, OwnCode]:
    """Functions that share a list or a dict no longer do in copies of their own, which then say that they lack it."""

    def noting_shared(code: OwnCode) -> OwnCode:
        shared = {name for other in codes.values() if other.files != code.files for name in code.state & other.state}
        return replace(code, missing=(*code.missing, *sorted(shared.difference(code.missing))))

    return {label: noting_shared(code) for label, code in codes.items()}


def pickle_for_workers(value: object, codes: Iterable[OwnCode]) -> bytes:
    """`value` with the `codes` that it holds, for `pickle.loads` in a process that has none of the user's files.

    Functions that share a variable still do, if they travel in one call.
    """
    codes = list(codes)
    with _registering:
        names = {name for code in codes for name in code.modules} - cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in names if is_own_module(name)]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            _Pickler(file := io.BytesIO()).dump(value)
            return file.getvalue()
        except Exception as error:  # an object's own pickling can fail in any way
            raise InputError(
                f"{', '.join(code.name for code in codes)} cannot be copied to other processes ({error}): "
                "make that object inside the function, or use one worker"
            ) from error
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle drops the file name of a function, which a traceback from a worker has to show."""
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _from_callable(function: Callable[..., Any]) -> OwnCode:
    used = FunctionSource(function)
    # The prefix keeps the file from hiding a module of the function's name.
    files = {f"own_{used.name}.py": used.text()}
    digest = _digest([used.attribute, _without_comments(used.text(with_state=False)), *used.unwritten])
    missing, modules = tuple(used.missing), frozenset(used.modules)
    return OwnCode(function, used.name, files, used.attribute, digest, missing, frozenset(used.state), modules)


def _with_neighbours(path: Path) -> dict[str, str]:
    """The file, and the modules beside it that it imports."""
    files: dict[str, str] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop(0)
        name = file.relative_to(path.parent).as_posix()
        if name not in files:
            files[name] = file.read_text(encoding="utf-8-sig", errors="replace")
            for module in _imported_names(files[name]):
                if (single := path.with_name(f"{module}.py")).is_file():
                    waiting.append(single)
                elif (path.parent / module / "__init__.py").is_file() and is_own_module(module):
                    waiting += sorted((path.parent / module).rglob("*.py"))
    return files


def _imported_names(source: str) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.append(node.module)
    return [name.partition(".")[0] for name in names]


def _without_comments(source: str) -> str:
    return ast.unparse(ast.parse(source))


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
