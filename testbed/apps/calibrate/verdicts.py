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
    """What the headline calls the fault, if the grade is not good."""
    action: str = ""
    """What the user has to do."""
    is_corrected: bool = False
    """Whether applying the profile corrects the fault."""

    @property
    def word(self) -> str:
        """The grade in words, which stand beside its colour since not everyone sees that."""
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
    """A verdict that is good if `value` is at most `limit`, and bad otherwise."""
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
    """What the user has to do, each once. The actions for faults come before those for doubts."""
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
