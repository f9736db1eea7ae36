"""Loads a function or class of the user's that a settings file names."""

import difflib
import hashlib
import importlib
import importlib.util
import sys
import traceback
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from firmware_interface.errors import InputError

_loaded: dict[tuple[Path, bytes], ModuleType] = {}
_neighbours: dict[Path, bytes] = {}
"""The modules that those files imported from beside them, as they were then."""
_folders: list[str] = []
"""The folders of those files that were added to `sys.path`."""


def load_reference(reference: str, key: str) -> Any:
    """What "file.py:name" or "package.module:name" names. This runs the user's code. `key` is where it was named."""
    source, _, name = reference.rpartition(":")
    module = None
    try:
        module = _load_file(Path(source).expanduser()) if source.endswith(".py") else importlib.import_module(source)
        return attrgetter(name)(module)
    except Exception as error:
        if isinstance(error, AttributeError) and module and error.obj is module and not _own_frames(error):
            close = difflib.get_close_matches(name, vars(module), 1)
            remedy = f"Did you mean {close[0]}?" if close else "Define it at the top level there."
            raise InputError(f'{key} = "{reference}" cannot be loaded: {source} has no {name}. {remedy}') from error
        problem = f'{key} = "{reference}" cannot be loaded: {type(error).__name__}: {error}'
        if frames := _own_frames(error):
            raise InputError(f"{problem}. It was raised here:\n{frames}") from error
        remedy = (
            "Mend that line" if isinstance(error, SyntaxError) else 'Name it as "file.py:name" or "package.module:name"'
        )
        raise InputError(f"{problem}. {remedy}") from error


def anchored(reference: str, folder: Path) -> str:
    """The same reference with its file, if it names one, made absolute from `folder`."""
    return str((folder / Path(reference).expanduser()).absolute()) if ".py:" in reference else reference


def _own_frames(error: Exception) -> str:
    """The traceback from the module that was being run. It is empty if none had begun."""
    step = error.__traceback__
    while step and step.tb_frame.f_code.co_name != "<module>":
        step = step.tb_next
    return "".join(traceback.format_tb(step)).rstrip() if step else ""


def _load_file(path: Path) -> ModuleType:
    """A file runs once, so that its devices and functions share its variables, and again only after an edit."""
    path = path.resolve()
    content = path.read_bytes()
    _forget_outdated_neighbours(path.parent)
    if (path, content) not in _loaded:
        digest = hashlib.sha256(content).hexdigest()[:12]
        spec = importlib.util.spec_from_file_location(f"ris_own_{path.stem}_{digest}", path)
        assert spec
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        _search_first(str(path.parent))
        imported = set(sys.modules)
        try:
            # From the bytes, since cached bytecode misses an edit of the same length within the same second.
            exec(compile(content, path, "exec"), vars(module))
        finally:
            for name in sys.modules.keys() - imported:
                if getattr(sys.modules[name], "__file__", None) == str(file := path.parent / f"{name}.py"):
                    _neighbours[file] = file.read_bytes()
        _loaded[path, content] = module
    return _loaded[path, content]


def _search_first(folder: str) -> None:
    """Like a script, a file may import the modules beside it. They hide those of earlier files, but no library."""
    if folder in _folders or folder not in sys.path:
        _folders[:] = dict.fromkeys([folder, *_folders])
        sys.path[:] = [*(each for each in sys.path if each not in _folders), *_folders]


def _forget_outdated_neighbours(folder: Path) -> None:
    """Python imports a name once, so a notebook would go on with a module that was edited, or with another folder's."""

    def is_outdated(file: Path) -> bool:
        has_namesake = file.parent != folder and (folder / file.name).is_file()
        return has_namesake or not file.is_file() or file.read_bytes() != _neighbours[file]

    if any(map(is_outdated, _neighbours)):
        for file in _neighbours:
            sys.modules.pop(file.stem, None)
        _neighbours.clear()
        _loaded.clear()
