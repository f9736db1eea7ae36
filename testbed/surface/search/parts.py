"""A rectangle of the pattern, searched as a panel of its own while the other elements are held."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from calibration.channel_fit import ChannelFit
from firmware_interface.layout import Pattern
from testbed.surface.search.blocks import Blocks
from testbed.surface.search.readings import SearchReading
from testbed.surface.search.search_meter import SearchMeter

Part = tuple[slice, slice]


def meter_of_part(
    meter: SearchMeter, held: Pattern, part: Part, budget: int, taken: list[SearchReading] | None = None
) -> SearchMeter:
    """A meter for the elements in `part`, with the others as in `held`. `taken` gets each reading's whole pattern."""

    def read(part_patterns: Sequence[Pattern], or_earlier: bool) -> list[SearchReading]:
        """`or_earlier` is ignored, since the held elements may differ in earlier readings of other patterns."""
        wholes = np.repeat(held[None], len(part_patterns), axis=0)
        wholes[:, part[0], part[1]] = part_patterns
        readings = meter.read(wholes)
        if taken is not None:
            taken.extend(readings)
        return [replace(reading, pattern=reading.pattern[part]) for reading in readings]

    rows, columns = held[part].shape
    layout = msgspec.structs.replace(meter.blocks.layout, rows=rows, columns=columns, tiles=())
    return SearchMeter(read, budget, Blocks(layout, meter.blocks.shape))


def channel_of_part(channel: ChannelFit | None, part: Part) -> ChannelFit | None:
    if channel is None:
        return None
    weights, errors, phase = channel.weights[part], channel.weight_errors[part], channel.main_phase[part]
    return ChannelFit(channel.static, weights, errors, phase, channel.factors)
