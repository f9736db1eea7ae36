"""Lets a user's own `sim`, `calibration` or `firmware_interface` live beside this product's packages of those names.

Python looks in a script's folder first, so it would take the user's file for our package, and run it. `import testbed`
therefore loads ours by their place. Their `__init__.py` define nothing, so only their submodules matter. If the user
then imports a module of that name, it takes the name, and our submodules are still found under it.
"""

import builtins
import pkgutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGES = ("firmware_interface", "calibration", "sim")

_ROOT = Path(__file__).parents[1]
_OWN_FOLDERS = tuple(_ROOT / name for name in (*PACKAGES, "testbed"))

_own_packages: dict[str, ModuleType] = {}
_not_yet_imported: dict[str, ModuleSpec] = {}
"""The user's modules. One may be a script that transmits, so it runs only when the user imports it."""
_plain_import = builtins.__import__


def claim_package_names() -> None:
    """Without a clash, this only imports the three packages."""
    for name in PACKAGES:
        imported = sys.modules.get(name)
        if imported is not None and _is_own(vars(imported).get("__file__")):
            _own_packages[name] = imported
            continue
        _own_packages[name] = _load_own_package(name)
        if imported is not None:
            _share_name(imported)
            builtins.__import__ = _import_beside_users_modules
            continue
        sys.modules[name] = _own_packages[name]
        if spec := _find_users_module(name):
            _not_yet_imported[name] = spec
            builtins.__import__ = _import_beside_users_modules


class _SharedModule(ModuleType):
    """The class of a user's module that has a package's name. The user's own names stay as they are."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__path__":
            return [*vars(self).get("__path__", ()), *_own_packages[self.__name__].__path__]
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Python binds each submodule in its parent, where `sim.noise` would replace the user's `noise`."""
        if isinstance(value, ModuleType) and _is_own(vars(value).get("__file__")):
            setattr(_own_packages[self.__name__], name, value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if isinstance(submodule := vars(_own_packages[self.__name__]).get(name), ModuleType):
            return submodule
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def _import_beside_users_modules(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """Stands in for `__import__`, since no finder is asked about a name that is already in `sys.modules`."""
    package, _, rest = name.partition(".")
    if level or package not in _own_packages:
        return _plain_import(name, globals, locals, fromlist, level)
    if globals and _is_own(globals.get("__file__")):
        module = _plain_import(name, globals, locals, fromlist, level)
        return _own_packages[package] if isinstance(module, _SharedModule) else module
    if spec := _not_yet_imported.get(package):
        submodule = rest.partition(".")[0]
        # pickle, which numba's cache uses, asks for our submodules too. Unlike a statement, it gives a list or nothing.
        is_statement = globals is not None and not isinstance(fromlist, list)
        is_users = submodule in _submodules(spec.submodule_search_locations)
        if not rest or (is_users and (is_statement or submodule not in _submodules(_own_packages[package].__path__))):
            _import_users_module(spec)
    return _plain_import(name, globals, locals, fromlist, level)


def _import_users_module(spec: ModuleSpec) -> None:
    module = module_from_spec(spec)
    _share_name(module)
    del _not_yet_imported[spec.name]
    sys.modules[spec.name] = module
    try:
        assert spec.loader
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules[spec.name], _not_yet_imported[spec.name] = _own_packages[spec.name], spec
        raise


def _share_name(module: ModuleType) -> None:
    folders = vars(module).get("__path__")
    if in_both := sorted(_submodules(folders) & _submodules(_own_packages[module.__name__].__path__)):
        name = f"{module.__name__}.{in_both[0]}"
        spec = PathFinder.find_spec(name, folders)
        raise ImportError(
            f"{spec and spec.origin} and a module of ris-testbed are both named {name}, and one program cannot import "
            f"both: rename your folder {module.__name__}"
        )
    module.__class__ = _SharedModule


def _load_own_package(name: str) -> ModuleType:
    spec = PathFinder.find_spec(name, [str(_ROOT)])
    assert spec and spec.loader
    package = module_from_spec(spec)
    spec.loader.exec_module(package)

    def explain_missing(attribute: str) -> Any:
        hidden = _find_users_module(name)
        remedy = f". It is ris-testbed's, and hides {hidden.origin}: rename that, or import it first" if hidden else ""
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}{remedy}")

    vars(package)["__getattr__"] = explain_missing
    return package


def _find_users_module(name: str) -> ModuleSpec | None:
    """What `import name` would find in place of our package, unless it is the running script."""
    spec = PathFinder.find_spec(name)
    if spec is None or spec.origin is None or _is_own(spec.origin):
        return None
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return None if script and Path(script).resolve() == Path(spec.origin).resolve() else spec


def _is_own(file: str | None) -> bool:
    return file is not None and any(Path(file).is_relative_to(folder) for folder in _OWN_FOLDERS)


def _submodules(folders: Iterable[str] | None) -> set[str]:
    return {module.name for module in pkgutil.iter_modules(folders or [])}
