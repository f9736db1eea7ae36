"""Writes a function of a script or a notebook as a file of its own, with the helpers and values that it uses."""

import ast
import copy
import dis
import functools
import hashlib
import inspect
import linecache
import site
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

MAX_WRITTEN_VALUES = 100_000
"""The limit for one array or list. A larger array is known only by its digest."""

_PRODUCT = {"testbed", "sim", "calibration", "firmware_interface"}
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, PurePath, np.generic, np.ndarray)

Definition = ast.FunctionDef | ast.Lambda


def is_own_module(name: str | None) -> bool:
    """Whether it is a file of the user's, and neither an installed library nor the running script."""
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    if name is None or file is None or name == "__main__" or name.partition(".")[0] in _PRODUCT:
        return False
    return not file.startswith(_LIBRARY_FOLDERS)


def is_library(name: str | None) -> bool:
    """Whether the module is ours, or an installed one."""
    return name in sys.modules and name != "__main__" and not is_own_module(name)


class FunctionSource:
    """Numbers, text, tuples and arrays count as part of the code. Lists, dicts, other objects and the variables that
    some function assigns are its state, which differs from one call to the next.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.missing: list[str] = []
        """The names that the text cannot define."""
        self.unwritten: list[str] = []
        """Stands, in a digest, for code and constants that the text lacks."""
        self.modules: set[str] = set()
        self.state: set[str] = set()
        """The names of the variables that are state."""
        self._statements: list[tuple[str, bool]] = []
        self._defined: dict[str, Any] = {}
        named = function.func if isinstance(function, functools.partial) else function
        self.name = getattr(named, "__name__", type(named).__name__).strip("<>").replace("lambda", "function")
        self.attribute = self.name if hasattr(function, "__name__") else f"{self.name}_with_arguments"
        self._define(self.attribute, function)

    def text(self, with_state: bool = True) -> str:
        statements = [text for text, is_state in self._statements if with_state or not is_state]
        return "\n\n".join(["from __future__ import annotations", *dict.fromkeys(statements)]) + "\n"

    def _write(self, statement: str, is_state: bool = False) -> None:
        self._statements.append((statement, is_state))

    def _lack(self, name: str, reason: str) -> None:
        if name not in self.missing:
            self.missing.append(name)
        self._write(f"# {name} is not kept: {reason}")

    def _define(self, name: str, value: Any, is_assigned: bool = False) -> None:
        if name in self._defined:
            if self._defined[name] is value:
                return
            self._lack(name, "two values have this name")
        self._defined[name] = value
        inner = inspect.unwrap(value) if callable(value) else value
        if isinstance(value, ModuleType):
            self._define_module(name, value)
        elif _is_importable(value):
            self._write(f"from {value.__module__} import {value.__name__} as {name}")
        elif isinstance(inner, FunctionType):
            self._define_function(name, inner)
        elif isinstance(value, type):
            self._define_class(name, value)
        else:
            self._define_value(name, value, is_assigned)

    def _define_module(self, name: str, module: ModuleType) -> None:
        self._write(f"import {name}" if name == module.__name__ else f"import {module.__name__} as {name}")
        if is_own_module(module.__name__):
            self.modules.add(module.__name__)
            self._lack(name, "it is a module of your own")
            source = "".join(_lines(str(module.__file__)))
            self.unwritten.append(source)
            self._write(textwrap.indent(source, "# "))

    def _define_value(self, name: str, value: Any, is_assigned: bool) -> None:
        is_state = is_assigned or not _is_constant(value)
        if is_state:
            self.state.add(name)
        try:
            self._write(f"{name} = {self._expression(value)}", is_state)
        except ValueError:
            self._lack(name, f"it is of type {type(value).__name__}")
            self._note_object(value, is_state)

    def _note_object(self, value: Any, is_state: bool) -> None:
        if isinstance(value, np.ndarray) and not is_state:
            self.unwritten.append(hashlib.sha256(value.tobytes()).hexdigest())
        elif isinstance(value, functools.partial):
            self._expression(value.func)
            for index, argument in enumerate(value.args):
                self._define(f"argument_{index}", argument)
            for name, argument in value.keywords.items():
                self._define(name, argument)
        elif isinstance(value, MethodType):
            self._note_object(value.__self__, is_state)
        elif not is_library(type(value).__module__):
            self._note_attributes(value)
            self._define(type(value).__name__, type(value))

    def _note_attributes(self, value: object) -> None:
        """An attribute that only the constructor assigns is a parameter, as a constant of a function is."""
        methods = [item for cls in type(value).__mro__ for item in vars(cls).values() if isinstance(item, FunctionType)]
        later = [method for method in methods if method.__name__ not in ("__init__", "__post_init__")]
        assigned = {name for method in later for name in _names(method.__code__, "STORE_ATTR")}
        for name, item in getattr(value, "__dict__", {}).items():
            if name not in assigned and _is_constant(item):
                self._define(f"{type(value).__name__}_{name}", item)

    def _expression(self, value: Any) -> str:
        """Raises ValueError for what cannot be written."""
        if isinstance(value, np.ndarray | np.generic):
            if value.size > MAX_WRITTEN_VALUES or value.dtype.kind not in "biufcU":
                raise ValueError
            self._write("import numpy")
            return f"numpy.array({self._expression(value.tolist())}, {value.dtype.str!r})[()]"
        if isinstance(value, float | complex) and not np.isfinite(value):
            return f"{type(value).__name__}({str(value)!r})"
        if isinstance(value, PurePath):
            self._write("import pathlib")
            return f"pathlib.Path({str(value)!r})"
        if type(value) in _CONSTANTS:
            return repr(value)
        if type(value) in (list, tuple) and len(value) <= MAX_WRITTEN_VALUES:
            items = ", ".join(map(self._expression, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' if value else ''})"
        if type(value) is dict and len(value) <= MAX_WRITTEN_VALUES:
            pairs = (f"{self._expression(key)}: {self._expression(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, functools.partial):
            self._write("import functools")
            arguments = [self._expression(item) for item in (value.func, *value.args)]
            arguments += [f"{key}={self._expression(item)}" for key, item in value.keywords.items()]
            return f"functools.partial({', '.join(arguments)})"
        if isinstance(value, FunctionType | type) or _is_importable(value):
            name = value.__name__ if value.__name__.isidentifier() else f"function_{len(self._defined)}"
            self._define(name, value)
            return name
        raise ValueError

    def _define_class(self, name: str, cls: type) -> None:
        self.modules.add(cls.__module__)
        for base in cls.__bases__:
            if base is not object:
                self._define(base.__name__, base)
        methods = [item for item in vars(cls).values() if isinstance(item, FunctionType)]
        self._lack(name, "it is a class, whose methods follow")
        for method in methods:
            if method.__code__.co_qualname.startswith(cls.__qualname__):  # not those that a dataclass makes
                self._define(f"{name}_{method.__name__}", method)

    def _define_function(self, name: str, function: FunctionType) -> None:
        self.modules.add(function.__module__)
        code, source = function.__code__, "".join(_lines(function.__code__.co_filename))
        tree = _parsed(source)
        self._define_variables(function, tree)
        node = _definition(tree, code)
        if node is None or not _is_source_of(source, code):
            self._lack(name, "the source that it was compiled from is not at hand")
            self.unwritten.append(_compiled_text(code))
        if node is None:
            for parameter, default in _defaults(function).items():
                self._define(parameter, default)
            return
        if any(
            isinstance(inner, ast.Nonlocal) and set(inner.names) & set(code.co_freevars) for inner in ast.walk(node)
        ):
            self._lack(name, "it assigns a variable of the function around it")
        for decorator in getattr(node, "decorator_list", ()):
            for used in ast.walk(decorator):
                if isinstance(used, ast.Name) and used.id in function.__globals__:
                    self._define(used.id, function.__globals__[used.id])
        text = self._function_text(function, node, source)
        self._write(f"{name} = {text}" if isinstance(node, ast.Lambda) else text)
        if isinstance(node, ast.FunctionDef) and name != node.name:
            self._write(f"{name} = {node.name}")

    def _define_variables(self, function: FunctionType, tree: ast.Module) -> None:
        code, namespace = function.__code__, function.__globals__
        neighbours = [item for item in list(namespace.values()) if isinstance(item, FunctionType)]
        assigned = {
            name
            for each in (function, *neighbours)
            if each.__globals__ is namespace
            for name in _names(each.__code__, "STORE_GLOBAL")
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.Nonlocal | ast.Global):
                assigned.update(node.names)
        for name in dict.fromkeys([*_names(code, "LOAD_GLOBAL"), *_names(code, "STORE_GLOBAL")]):
            if name in namespace and not name.startswith("@"):
                self._define(name, namespace[name], name in assigned)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
            self._define(name, value, name in assigned)

    def _function_text(self, function: FunctionType, node: Definition, source: str) -> str:
        """As the user wrote it where possible. A default such as `gain=gain` is written as the value that it took."""
        written = [default for default in (*node.args.defaults, *node.args.kw_defaults) if default is not None]
        if isinstance(node, ast.FunctionDef) and all(isinstance(default, ast.Constant) for default in written):
            lines = source.split("\n")[function.__code__.co_firstlineno - 1 : node.end_lineno]
            text = textwrap.dedent("\n".join(lines))
            if ast.unparse(_parsed(text)) == ast.unparse(node):  # dedenting may change a string of several lines
                return text
        node, defaults = copy.deepcopy(node), _defaults(function)
        names = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
        node.args.defaults = [self._default(name, defaults[name]) for name in names if name in defaults]
        node.args.kw_defaults = [
            self._default(argument.arg, defaults[argument.arg]) if argument.arg in defaults else None
            for argument in node.args.kwonlyargs
        ]
        return ast.unparse(node)

    def _default(self, parameter: str, value: Any) -> ast.expr:
        name = f"default_{parameter}_{len(self._defined)}"
        self._define(name, value)
        return ast.Name(name)


def _is_constant(value: Any) -> bool:
    if isinstance(value, functools.partial):
        return _is_constant((*value.args, *value.keywords.values()))
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, (*_CONSTANTS, FunctionType, type))


def _is_importable(value: Any) -> bool:
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and is_library(module)):
        return False
    return getattr(sys.modules[module], name, None) is value


def _defaults(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def _lines(filename: str) -> list[str]:
    """A notebook registers its cells with linecache too."""
    if Path(filename).is_file():
        linecache.checkcache(filename)
    return linecache.getlines(filename)


@functools.lru_cache(16)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.Module([], [])


def _definition(tree: ast.Module, code: CodeType) -> Definition | None:
    spans = [((line, start), (last, end)) for line, last, start, end in code.co_positions() if end]
    found: Definition | None = None
    for node in ast.walk(tree):  # from the outside in, so the last one that fits is the innermost
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno:
                return node
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if all(first <= start and end <= last for start, end in spans):
                found = node
    return found


def _is_source_of(source: str, code: CodeType) -> bool:
    """A file may have been edited since it was imported."""
    compiled = compile(source, code.co_filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return any(_vocabulary(each) == _vocabulary(code) for each in _nested(compiled) if each.co_name == code.co_name)


def _vocabulary(code: CodeType) -> list[object]:
    return [(each.co_names, _constants(each)) for each in _nested(code)]


def _constants(code: CodeType) -> list[str]:
    constants = [item for item in code.co_consts if not isinstance(item, CodeType)]
    # The order of a set differs from one process to the next.
    return [repr(sorted(map(repr, item)) if isinstance(item, frozenset) else item) for item in constants]


def _compiled_text(code: CodeType) -> str:
    return repr([_vocabulary(code), [each.co_code for each in _nested(code)]])


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _names(code: CodeType, operation: str) -> list[str]:
    return [step.argval for each in _nested(code) for step in dis.get_instructions(each) if step.opname == operation]
