"""The objects that mkdocstrings is asked to describe: the public names, and the classes that they return."""

import inspect
from collections.abc import Iterator
from typing import get_args

import testbed

OUR_PACKAGES = ("calibration.", "firmware_interface.", "sim.", "testbed.")


def public_names() -> str:
    return "\n\n".join(f"::: testbed.{name}" for name in sorted(testbed.__all__, key=str.lower))


def returned_classes() -> str:
    """Those without a public name, under their full paths, since some share their last name."""
    public = [getattr(testbed, name) for name in testbed.__all__]
    methods = [
        method
        for owner in filter(inspect.isclass, public)
        for name, method in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    ]
    functions = [*filter(inspect.isfunction, public), *methods]
    returned = {kind for function in functions for kind in _our_classes_in(function.__annotations__.get("return"))}
    paths = sorted((kind.__name__, kind.__module__) for kind in returned.difference(public))
    return "\n\n".join(f"::: {module}.{name}\n    options: {{show_root_full_path: true}}" for name, module in paths)


def _our_classes_in(annotation: object) -> Iterator[type]:
    if inspect.isclass(annotation) and annotation.__module__.startswith(OUR_PACKAGES):
        yield annotation
    for argument in get_args(annotation):
        yield from _our_classes_in(argument)
