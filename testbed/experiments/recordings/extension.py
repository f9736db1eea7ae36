"""The `ris` extension of SigMF: the fields that this package adds to a recording."""

import msgspec
from msgspec import UNSET, UnsetType

from testbed.measure.frame_cycle import FrameCycle

NAME = "ris"
VERSION = "1.0.0"
VERSION_WITH_PARTS = "2.0.0"
"""Marks a recording that names a waveform or a code, in which a reader of the first version would find no frame."""


class _Fields(msgspec.Struct, rename=lambda name: f"{NAME}:{name}"):
    pass


class GlobalFields(_Fields):
    scheme: str | None = None
    model_digest: str | None = None
    bits: int | None = None
    uses: int | None = None
    waveform: str | UnsetType = UNSET
    code: str | UnsetType = UNSET
    """Each is left out for the default."""
    air_format: str | UnsetType = UNSET
    """The modem's, if either is stated."""


class CaptureFields(_Fields):
    tx_gain_db: float | None = None
    rx_gain_db: float = 0.0
    pattern_hex: str | None = None
    time_s: float = 0.0
    clipped: bool = False
    train: FrameCycle | None = None
    """The frames that were on the air. The name is part of the stored format."""


class FrameFields(_Fields):
    sequence: int
    snr_db: float
    crc_ok: bool
