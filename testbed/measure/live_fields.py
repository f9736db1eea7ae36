"""What to show in the live view of a cycle of frames."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from testbed.measure.frame_services import Reception
    from testbed.measure.tally import Tally
    from testbed.phy.models import LinkModel


def reception_fields(reception: "Reception", total: "Tally", model: "LinkModel") -> dict[str, Any]:
    """What to `show` of a cycle of frames. The error counts are those of `total`."""
    return {
        "iq": reception.snippet,
        "symbols": reception.symbols,
        "ideal_symbols": model.points,
        "esn0_db": reception.tally.esn0_db,
        "clipped": bool(reception.tally.clipped_captures),
        "ser": total.ser,
        "per": total.per,
        "goodput_bps": total.goodput_bps,
        "coded": bool(total.frames_coded),
        "subcarrier_offsets_hz": reception.subcarrier_offsets_hz,
        "subcarrier_snr_db": reception.subcarrier_snr_db,
        "symbols_sent": total.symbols,
        "frames_sent": total.frames_sent,
        "frames_lost": total.frames_lost,
    }
