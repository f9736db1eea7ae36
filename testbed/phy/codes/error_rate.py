"""Monte Carlo packet error rates of a model under a code, in white noise, with ideal synchronisation."""

import math
from pathlib import Path

import numpy as np

from firmware_interface.errors import check_whole_number
from sim.noise import complex_noise
from testbed.phy.codes.code import Bits, Code, SoftBits
from testbed.phy.codes.loading import load_code
from testbed.phy.models.error_rate import Distortion, check_esn0_db, check_seed
from testbed.phy.models.link_model import LinkModel
from testbed.phy.models.soft_bits import scatter_power
from testbed.phy.models.standard import load_model
from testbed.phy.statistics import ErrorCount

PACKET_BYTES = 1215
"""9,720 bits fill whole blocks of 1,944 at rates 1/2 and 5/6, and all but fill them at 2/3 and 3/4."""
MAX_PACKETS, MAX_PACKET_BYTES = 10**9, 2**20
_BITS_AT_ONCE = 2**17


def packet_error_rate(
    model: LinkModel | str | Path,
    code: Code | str,
    esn0_db: float,
    packets: int = 1000,
    seed: int = 0,
    *,
    packet_bytes: int = PACKET_BYTES,
    stop_at_errors: int | None = None,
    distort: Distortion | None = None,
) -> ErrorCount:
    """Send random packets through the code, the model and white noise, and count those with any wrong bit.

    The receiver is told the timing, carrier and noise, so this is what a modem can reach at best. `esn0_db`,
    `stop_at_errors` and `distort` are those of `symbol_error_rate`.
    """
    model, code = load_model(model), load_code(code)
    check_esn0_db(esn0_db)
    check_seed(seed)
    packets = check_whole_number("packets", packets, 1, MAX_PACKETS)
    data_bits = 8 * check_whole_number("packet_bytes", packet_bytes, 1, MAX_PACKET_BYTES)
    enough = (
        math.inf if stop_at_errors is None else check_whole_number("stop_at_errors", stop_at_errors, 1, MAX_PACKETS)
    )
    rng, coded_bits = np.random.default_rng(seed), code.coded_bits(data_bits)
    errors = trials = 0
    while trials < packets and errors < enough:
        count = min(max(_BITS_AT_ONCE // data_bits, 1), packets - trials)
        sent = np.unpackbits(rng.integers(256, size=(count, data_bits // 8), dtype=np.uint8), axis=1)
        # Scrambled, as a modem does, so that every message is as likely as any other whatever the code.
        scrambler = rng.integers(2, size=(count, coded_bits + -coded_bits % model.bits), dtype=np.uint8)
        on_air = scrambler.copy()
        on_air[:, :coded_bits] ^= np.asarray(code.encode(sent), np.uint8)
        messages = on_air.reshape(-1, model.bits) @ (1 << np.arange(model.bits, dtype=np.uint8)[::-1])
        soft_bits = _through_the_air(model, messages, esn0_db, distort, rng).reshape(count, -1)
        soft_bits *= 1 - 2 * scrambler.view(np.int8)
        errors += int((code.decode(soft_bits[:, :coded_bits], data_bits) != sent).any(axis=1).sum())
        trials += count
    return ErrorCount(errors, trials)


def _through_the_air(
    model: LinkModel, messages: Bits, esn0_db: float, distort: Distortion | None, rng: np.random.Generator
) -> SoftBits:
    symbols, white_noise, distortion = model.encode(messages), 10 ** (-esn0_db / 10), 0.0
    if distort is not None:
        symbols = np.ascontiguousarray(distort(symbols, rng), np.complex64)
        distortion = scatter_power(symbols, messages)
    received = symbols + complex_noise(rng, symbols.size, white_noise).reshape(symbols.shape)
    return model.soft_bits(received, white_noise + distortion)
