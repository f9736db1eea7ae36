"""Opens the run folder of a search or a comparison, and refuses to go on in one that was begun otherwise."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from firmware_interface.errors import InputError
from testbed.rig.same_rig import check_same_rig
from testbed.store.own_code import OwnCode
from testbed.store.run_folder import RunFolder
from testbed.surface.search.methods import Method

# A change of these shows in the patterns that the method asks for, or in the readings that check the link.
_FREE_SETTINGS = ("code", "wiring")


@contextmanager
def search_folder(
    out: str | Path | None, command: str, settings: Any, rig_record: dict[str, Any] | None
) -> Iterator[RunFolder | None]:
    """Open the run folder `out`, or give None if there is no `out`."""
    if out is None:
        yield None
        return
    with RunFolder.open(out, command, settings, comparable=_comparable) as folder:
        earlier, now = folder.get("rig") or {}, rig_record or {}
        if all({"settings", "devices"} <= record.keys() for record in (earlier, now)):  # a user's own may hold anything
            check_same_rig(folder, now)
        if earlier:
            folder.refuse_changes(_reader(earlier), _reader(now))
        yield folder


def _reader(rig_record: dict[str, Any]) -> dict[str, Any]:
    """Which radios or which analyser the readings come from."""
    return {key: rig_record.get(key) for key in ("using", "analyser")}


def refuse_changed_code(folder: RunFolder, methods: Iterable[Method]) -> None:
    """Refuse to add to the results that `methods` have in `folder` if their code has changed since."""
    for method in methods:
        earlier = next((start.code[method.name] for start in folder.starts[::-1] if method.name in start.code), None)
        if (earlier and earlier.digest) != (method.code and method.code.digest):
            lines = method.code.difference_from(earlier, folder.path) if earlier and method.code else ""
            raise InputError(
                f"the code of the method {method.name} has changed since it gave the results in {folder.path}, which "
                f"are never overwritten. Undo the change to resume, or choose another --out.\n{lines}".strip()
            )


def codes_of(methods: Iterable[Method]) -> dict[str, OwnCode]:
    return {method.name: method.code for method in methods if method.code}


def begin_with_code(folder: RunFolder, codes: dict[str, OwnCode], record: Any, finished: int) -> None:
    """Record this start, and keep the source of the user's functions."""
    folder.begin(record, code={name: code.record for name, code in codes.items()}, finished_points=finished)
    for code in codes.values():
        code.keep(folder.path)


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """The first release took only linear powers, and stored no unit."""
    stated = {key: value for key, value in settings.items() if key not in _FREE_SETTINGS}
    if (aim := stated.get("objective")) and aim["code"]:  # its comments may change
        stated["objective"] = aim | {"code": aim["code"]["digest"]}
    return {"unit": "power"} | stated
