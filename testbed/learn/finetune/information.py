"""What a link's soft bits are worth to a code: their generalised mutual information, in bits per symbol.

A code's packet error rate falls from one to nothing within a dB, so it seldom tells which of two links is the better.
The information does at any SNR, and the code needs about the same share of it on every link.
"""

from collections.abc import Iterator

import numpy as np

from testbed.measure import FrameLink
from testbed.measure.frame_services import Reception
from testbed.measure.tally import Tally
from testbed.phy.models.soft_bits import bitwise_losses


def receptions_with_information(link: FrameLink, symbols: int) -> Iterator[tuple[Reception, list[float]]]:
    """Each capture's reception, with the information of each of its frames. A lost frame has none."""
    modem, model = link.modem, link.modem.model
    for cycle, reception in link.receptions(min_errors=symbols, max_symbols=symbols, with_captures=True):
        assert reception.capture is not None
        frames = cycle.collect(modem, modem.demodulate(reception.capture.iq))
        losses = [
            model.bits if frame is None else bitwise_losses(model.soft_bits(frame.symbols, frame.noise), sent).mean()
            for frame, sent in zip(frames, cycle.messages(modem), strict=True)
        ]
        yield reception, [max(model.bits - float(loss), 0.0) for loss in losses]


def shares_lost(link: FrameLink, symbols: int) -> tuple[float, float]:
    """The share of a message's bits that its soft bits do not carry, and the share of the packets that are lost."""
    receptions, by_cycle = zip(*receptions_with_information(link, symbols), strict=True)
    tally = sum((reception.tally for reception in receptions), Tally())
    return 1 - float(np.concatenate(by_cycle).mean()) / link.modem.model.bits, tally.per
