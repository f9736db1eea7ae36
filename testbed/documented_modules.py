"""The modules that a released manual imports by a name other than their own. Each stays importable by that name."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

HOMES = {
    "testbed.beams.codebooks": "testbed.surface.codebooks",
    "testbed.beams.node": "testbed.surface.beam_choice",
    "testbed.beams.scenes": "testbed.learn.selectors.scenes",
    "testbed.beams.training": "testbed.learn.selectors.training",
    "testbed.finetune": "testbed.learn.finetune",
    "testbed.folders": "testbed.store.folders",
    "testbed.models.graph": "testbed.phy.models.graph",
}
_PARENTS = {"testbed.beams", "testbed.models"}


def is_documented(name: str) -> bool:
    return name in HOMES or name in _PARENTS


class DocumentedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=name in _PARENTS) if is_documented(name) else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in HOMES:
            sys.modules[module.__name__] = importlib.import_module(HOMES[module.__name__])
        else:
            vars(module)["__getattr__"] = lambda name: child_module(module.__name__, name)


def child_module(parent: str, name: str) -> ModuleType:
    """For `testbed.beams.codebooks` after a bare `import testbed`."""
    if not is_documented(f"{parent}.{name}"):
        raise AttributeError(f"module {parent!r} has no attribute {name!r}")
    return importlib.import_module(f"{parent}.{name}")
