"""Why a pattern's channel could not be measured, in the user's terms."""

import math
from collections import Counter

from calibration.estimates import decibels
from calibration.measure.channel.readings import Fault, Repeats

MOVEMENT = (
    "the channel changed while the pattern on show did not, so someone or something is moving in the room: keep it "
    "still and measure again"
)
CHANGED = (
    "the reference patterns no longer give the channel that they gave at first, so someone is in the way, or the "
    "bench or the room has changed. Channels from before and after do not belong in one set: put it back, or begin a "
    "new set"
)
STUCK = (
    "the panel's switches no longer show in the signal: check its power supply and its cable, and that someone is not "
    "standing between it and an antenna"
)
LIKE_THE_REFERENCES = (
    "a pattern's level is too near that of both references for its switches to show in the signal: raise tx_gain_db, "
    "or aim the antennas at the panel"
)
_BY_FAULT: dict[Fault, str] = {
    "changed": CHANGED,
    "moving": MOVEMENT,
    "erratic": f"{MOVEMENT}. If nothing moves, the panel confirms patterns long before it shows them",
    "unsteady": (
        "coherence is lost, since the channel does not come to rest after a switch: the panel settles far too slowly, "
        "or row by row. If it is known to be quick, someone or something is moving in the room"
    ),
    "phase jump": "coherence is lost: the radios' phase jumps within a capture. Check their clocks and power supplies",
    "bursts": "other signals' bursts hid the switches. Wi-Fi shares this band: switch it off, or change frequency_hz",
    "unseen": STUCK,
    "untimed": "the host's timing is too loose to tell which pattern was which: free the host and the network",
    "clipped": "the receiver keeps clipping: lower tx_gain_db",
    "lost samples": (
        "the receiver keeps losing samples, or the transmitter its connection: lower bandwidth_hz, or free the host "
        "and its USB"
    ),
    "cut short": (
        "the panel's requests keep outlasting the capture: free the host and the network, or lower bandwidth_hz"
    ),
    "started late": (
        "the receiver's captures start at unforeseeable times: `ris-testbed check-devices` tests its `time_s`"
    ),
}


def why_no_reading(repeats: Repeats) -> str:
    return _BY_FAULT[Counter(repeats.faults).most_common(1)[0][0]]


def why_inexact(repeats: Repeats, power: float, switch_s: float, walk_per_s: float, tx_gain_db: float) -> str:
    """`power` is what the error is stated against."""
    mean = repeats.mean()
    reached = f"{len(repeats.readings)} showings leave an error of {decibels(mean.error / power):.1f} dB"
    walk_error = walk_per_s * switch_s / 2 / len(repeats.readings) * power
    if mean.movement > max(mean.noise, mean.phase_error):
        return MOVEMENT
    if mean.noise > mean.phase_error or (mean.noise > mean.phase_error / 8 and walk_error < mean.error / 3):
        return (
            f"the signal is too weak at tx gain {tx_gain_db:g} dB, and {reached}: raise tx_gain_db, lower "
            "bandwidth_hz or tones, or allow more with max_error_db"
        )
    return (
        f"coherence is lost across the panel's switches, and {reached}. A switch takes {1e3 * switch_s:.2g} ms, and "
        f"the radios' phase wanders as with a linewidth of {walk_per_s / math.tau:.3g} Hz; a good bench has 0.1 ms "
        "and 1 Hz. Use a panel whose elements settle together and quickly, or steadier oscillators, or allow more "
        "with max_error_db"
    )
