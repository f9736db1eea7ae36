"""Which checks a rig's devices get, and running them."""

import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

import firmware_interface
import testbed
from firmware_interface.contract import Kind
from firmware_interface.errors import RisTestbedError
from testbed.apps.contract import device_checks, link_checks, panel_checks, radio_checks
from testbed.apps.contract.trial import BrokenPromiseError, CannotCheckError, CheckedRig
from testbed.rig.rig import open_rig
from testbed.rig.settings import RigSettings, load_rig
from testbed.store.progress import Progress, no_progress

Promise = Callable[[CheckedRig], None]

_OUR_FOLDERS = [Path(package.__path__[0]) for package in (firmware_interface, testbed)]

_OF_A_RADIO = (
    radio_checks.opens_tuned,
    radio_checks.checks_and_reads_back_gains,
    radio_checks.retunes_within_its_ranges,
)
_OF_KIND: dict[Kind, tuple[Promise, ...]] = {
    "transmitter": (*_OF_A_RADIO, radio_checks.stays_within_the_limits, radio_checks.refuses_bad_waveforms),
    "receiver": (*_OF_A_RADIO, radio_checks.captures_what_is_asked, radio_checks.waits_for_fresh_samples),
    "panel": (panel_checks.checks_and_reads_back_patterns, panel_checks.shows_each_pattern_at_once),
    "instrument": (device_checks.keeps_the_conventions,),
}
_OF_A_LINK = (
    link_checks.keeps_the_spectrum_upright,
    link_checks.shows_each_change_at_once,
    link_checks.times_a_change_during_a_capture,
    link_checks.retunes_on_the_air,
    link_checks.stops_and_starts_again,
    link_checks.pauses_and_resumes,
    link_checks.flags_clipping,
    link_checks.carries_a_frame,
    link_checks.closes_silent_after_an_error,
)


class CheckOutcome(msgspec.Struct, frozen=True):
    subject: str
    """A device's name, or a link's, such as "tx to eve"."""
    check: str
    status: Literal["ok", "failed", "skipped"]
    detail: str = ""

    def __str__(self) -> str:
        label = "ok" if self.status == "ok" else self.status.upper()
        return f"{label:8}{self.subject} {self.check}{': ' if self.detail else ''}{self.detail}"


@dataclass(frozen=True)
class Check:
    """One promise, of the device `name` or of the link between `tx` and `rx`."""

    promise: Promise
    name: str
    tx: str | None
    rx: str | None

    @property
    def subject(self) -> str:
        return f"{self.tx} to {self.rx}" if self.promise in _OF_A_LINK and self.tx and self.rx else self.name

    @property
    def title(self) -> str:
        return self.promise.__name__.replace("_", " ")

    def run(self, settings: RigSettings) -> None:
        """On a rig opened for this check alone, so that no failure spoils the next one."""
        if self.promise in _OF_A_LINK and not (self.tx and self.rx):
            raise CannotCheckError(f"it needs a {'receiver' if self.tx else 'transmitter'}")
        with open_rig(settings) as rig:
            if self.promise in _OF_A_LINK and rig.has("panel"):
                rig.panel.set_pattern(rig.panel.layout.plain_reflector())
            self.promise(CheckedRig(settings, rig.using(tx=self.tx, rx=self.rx), self.name))

    def outcome(self, settings: RigSettings) -> CheckOutcome:
        try:
            self.run(settings)
        except CannotCheckError as reason:
            return CheckOutcome(self.subject, self.title, "skipped", str(reason))
        except (BrokenPromiseError, RisTestbedError) as error:
            return CheckOutcome(self.subject, self.title, "failed", str(error))
        except Exception as error:  # a bug in a device's class, whose author needs to see where
            return CheckOutcome(self.subject, self.title, "failed", _own_traceback(error))
        return CheckOutcome(self.subject, self.title, "ok")


def _own_traceback(error: Exception) -> str:
    """From where our code last called the user's, since one bug fails many checks. All of it if ours raised."""
    summary = traceback.TracebackException.from_exception(error)
    is_ours = [any(map(Path(frame.filename).is_relative_to, _OUR_FOLDERS)) for frame in summary.stack]
    if not is_ours[-1]:
        del summary.stack[: -is_ours[::-1].index(True)]
    return "".join(summary.format()).rstrip()


def plan_checks(settings: RigSettings, names: Collection[str] = ()) -> list[Check]:
    """For the devices of `names`, or all. A radio's link is with the rig's first radio of the other kind."""
    settings.require("the check", *names)
    first_tx, first_rx = next(iter(settings.transmitter_keys), None), next(iter(settings.receiver_keys), None)
    own: list[Check] = []
    links: dict[tuple[str | None, str | None], str] = {}
    for name in dict.fromkeys(names or settings.devices):
        kind = settings.kinds[name]
        pair = name if kind == "transmitter" else first_tx, name if kind == "receiver" else first_rx
        own += [
            Check(promise, name, *pair) for promise in (device_checks.describes_itself_and_lets_go, *_OF_KIND[kind])
        ]
        if kind == "panel" and first_tx and first_rx:
            own.append(Check(panel_checks.switches_when_it_says, name, *pair))
        if name in pair:
            links.setdefault(pair, name)
    return own + [Check(promise, name, *pair) for pair, name in links.items() for promise in _OF_A_LINK]


@contextmanager
def lasting_bench(settings: RigSettings) -> Iterator[RigSettings]:
    """The rig without its profile, whose corrections are no device's. Emulators last the block, as hardware would."""
    settings = msgspec.structs.replace(settings, profile=None)
    if settings.is_emulated:
        from testbed.rig.emulated import start_emulators

        with start_emulators(settings) as (with_drivers, _):
            yield with_drivers
    else:
        yield settings


def check_devices(
    rig: str | Path | RigSettings, names: str | Collection[str] = (), progress: Progress = no_progress
) -> list[CheckOutcome]:
    """Hold a rig's devices, or those of `names`, to the device contract. Give a rig file, not an open rig.

    Each outcome has a `subject`, a `check`, a `status` ("ok", "failed" or "skipped") and a `detail`. This transmits at
    the rig's gain, changes the panel's pattern, turns a turntable by 10° and moves a positioner by 2 cm.
    """
    stated = load_rig(rig)
    checks, outcomes = plan_checks(stated, [names] if isinstance(names, str) else names), []
    with lasting_bench(stated) as settings:
        open_rig(settings).close()  # a rig that cannot open is one error, not a failure of every check
        for done, check in enumerate(checks, 1):
            outcomes.append(check.outcome(settings))
            progress("checks", done, len(checks))
    return outcomes
