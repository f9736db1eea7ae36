"""A calibration's finding with its verdict, and the headline and the next steps that all the verdicts give."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from calibration.estimates import Estimate
from calibration.profile import Profile

if TYPE_CHECKING:
    from testbed.store.reports.page import Grade


@dataclass(frozen=True)
class Verdict:
    grade: "Grade"
    typical: str
    fault: str = ""
    """For the headline, if the grade is not good."""
    action: str = ""
    """What the user has to do."""
    is_corrected: bool = False
    """By the profile."""

    @property
    def word(self) -> str:
        """It stands beside the colour, which not everyone sees."""
        if self.grade == "good":
            return "good"
        if self.grade == "doubtful":
            return "check"
        return "bad, corrected" if self.is_corrected else "bad"


class Finding(NamedTuple):
    routine: str
    quantity: str
    estimate: Estimate | None = None
    unit: str = ""
    note: str = ""
    verdict: Verdict | None = None
    """None for a number that is neither good nor bad."""

    @property
    def text(self) -> str:
        number = f"{self.estimate} {self.unit}".strip() if self.estimate else ""
        return "; ".join(part for part in (number, self.note) if part)


def within(
    value: float, limit: float, typical: str, fault: str, action: str = "", is_corrected: bool = False
) -> Verdict:
    """Good up to `limit`."""
    if value <= limit:
        return Verdict("good", typical)
    return Verdict("bad", typical, fault, action, is_corrected)


def headline(verdicts: list[Verdict]) -> str:
    faults = {
        grade: list(dict.fromkeys(verdict.fault for verdict in verdicts if verdict.grade == grade))
        for grade in ("bad", "doubtful")
    }
    found = f"Found {listed(faults['bad'])}." if faults["bad"] else "Nothing that was measured is faulty."
    return f"{found} Left open: {listed(faults['doubtful'])}." if faults["doubtful"] else found


def actions(verdicts: list[Verdict]) -> list[str]:
    """Those for faults come first."""
    ordered = sorted(verdicts, key=lambda verdict: verdict.grade != "bad")
    return list(dict.fromkeys(verdict.action for verdict in ordered if verdict.action))


def corrected_faults(profile: Profile) -> Iterator[str]:
    if profile.clock:
        yield "the clock offset"
    if profile.iq:
        yield from ("both radios' IQ imbalance", "the LO leakage", "the DC offset")
    if profile.known_wiring != "straight":
        yield "the wiring"


def listed(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
