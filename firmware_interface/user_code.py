"""Loads a function or class of the user's that a settings file names."""

import hashlib
import importlib
import importlib.util
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from firmware_interface.errors import InputError

_loaded: dict[tuple[Path, bytes], ModuleType] = {}


def load_reference(reference: str, key: str) -> Any:
    """What "file.py:name" or "package.module:name" names. This runs the user's code. `key` is where it was named."""
    source, _, name = reference.rpartition(":")
    try:
        module = _load_file(Path(source).expanduser()) if source.endswith(".py") else importlib.import_module(source)
        return attrgetter(name)(module)
    except Exception as error:
        raise InputError(
            f'{key} = "{reference}" cannot be loaded: {type(error).__name__}: {error}. '
            'Name it as "file.py:name" or "package.module:name"'
        ) from error


def anchored(reference: str, folder: Path) -> str:
    """The same reference with its file, if it names one, made absolute from `folder`."""
    return str((folder / Path(reference).expanduser()).absolute()) if ".py:" in reference else reference


def _load_file(path: Path) -> ModuleType:
    """A file runs once, so that its devices and functions share its variables, and again only after an edit."""
    path = path.resolve()
    content = path.read_bytes()
    if (path, content) not in _loaded:
        digest = hashlib.sha256(content).hexdigest()[:12]
        spec = importlib.util.spec_from_file_location(f"ris_own_{path.stem}_{digest}", path)
        assert spec
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # like a script, the file may import the modules beside it
        # From the bytes, since cached bytecode misses an edit of the same length within the same second.
        exec(compile(content, path, "exec"), vars(module))
        _loaded[path, content] = module
    return _loaded[path, content]
