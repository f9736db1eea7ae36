"""A channel between two free-running radios, for the modem's tests and benchmark. It shares no code with `sim`."""

import numpy as np
from scipy import fft, ndimage, signal, special

from testbed.phy.models import LinkModel
from testbed.phy.models.decoders import DenseDecoder

_UPSAMPLING = 4


def model_with(points):
    """A model that sends `points`, scaled to unit power, and decodes to the nearest."""
    points = (points / np.sqrt(np.mean(np.abs(points) ** 2))).astype(np.complex64)
    rails = points.view(np.float32)
    return LinkModel("test", points, DenseDecoder((np.column_stack([2 * rails, -np.sum(rails**2, axis=1)]),)))


def random_model(bits, uses, rng):
    """Off centre and without any symmetry."""
    return model_with(0.4 + noise(rng, uses << bits).reshape(-1, uses))


def noise(rng, count):
    return (rng.standard_normal(2 * count, np.float32) * np.float32(0.5**0.5)).view(np.complex64)


def compress(iq, saturation):
    """A Rapp amplifier with p = 2."""
    return iq / (1 + (abs(iq) / saturation) ** 4) ** 0.25


def through_air(
    modem, burst, rng, esn0_db=None, *, ppm=None, cfo_hz=None, lead=None, echoes=(), linewidth_hz=2.0,
    dc=0.1, leakage=0.0, tx_image=0.0, rx_image=0.0,
):  # fmt: skip
    """A capture in which a burst at `modem.rms_level` has unit power. Levels are amplitudes beside that.

    Unless given, the clock error is drawn from ±50 ppm and sets the offset of a 5.5 GHz carrier. `echoes` are
    (delay in symbols, level in dB), and `lead` is the number of samples before the burst.
    """

    def turn():
        return np.exp(2j * np.pi * rng.random())

    sps, rate = modem.samples_per_symbol, modem.sample_rate_hz
    error = 1e-6 * (rng.uniform(-50, 50) if ppm is None else ppm)
    cfo_hz = error * 5.5e9 if cfo_hz is None else cfo_hz
    lead = rng.uniform(100, 300) if lead is None else lead
    sent = np.pad(burst, (0, fft.next_fast_len(len(burst) + 16) - len(burst))) / modem.rms_level
    dense = signal.resample(sent + tx_image * turn() * sent.conj(), _UPSAMPLING * len(sent))
    index = np.arange(int(lead + len(burst) * (1 + abs(error))) + 100)
    paths = [(0, 1), *((delay * sps, 10 ** (level_db / 20) * turn()) for delay, level_db in echoes)]
    iq = sum(
        gain * ndimage.map_coordinates(dense, [_UPSAMPLING * ((index - lead) * (1 + error) - delay)])
        for delay, gain in paths
    )
    if echoes:
        iq *= np.linalg.norm(sent) / np.linalg.norm(iq)
    wander = np.cumsum(rng.standard_normal(len(iq))) * np.sqrt(2 * np.pi * linewidth_hz / rate)
    iq = (iq + leakage * turn()) * turn() * np.exp(1j * (2 * np.pi * cfo_hz / rate * index + wander))
    if esn0_db is not None:
        iq += noise(rng, len(iq)) * np.sqrt(sps / 10 ** (esn0_db / 10))
    return (iq + rx_image * turn() * iq.conj() + dc * turn()).astype(np.complex64)


def send(modem, rng, frames, payload_bytes, esn0_db, amplifier=lambda burst: burst, **channel):
    """Send each frame through its own capture. Returns the frames found, and the messages that each one carried."""
    found, sent = [], []
    for sequence in range(frames):
        payload = rng.bytes(payload_bytes)
        iq = through_air(modem, amplifier(modem.modulate(payload, sequence)), rng, esn0_db, **channel)
        for frame in modem.demodulate(iq):
            assert frame.sequence == sequence
            found.append(frame)
            sent.append(modem.messages(payload, sequence))
    return found, sent


def symbol_error_rate(found, sent):
    return np.mean([frame.messages != messages for frame, messages in zip(found, sent, strict=True)])


def loss_db(modem, found, sent, esn0_db):
    """How much more noise square QAM would need in theory to make as many symbol errors."""
    side = 2 ** (modem.model.bits // 2)
    rail_error_rate = 1 - np.sqrt(1 - symbol_error_rate(found, sent))
    return esn0_db - 10 * np.log10(special.ndtri(rail_error_rate / (2 - 2 / side)) ** 2 * (side**2 - 1) / 3)


def excess_error_db(modem, found, sent, esn0_db):
    """By how much the symbols' error exceeds the noise that was added."""
    errors = [abs(frame.symbols - modem.model.encode(row)) ** 2 for frame, row in zip(found, sent, strict=True)]
    return esn0_db + 10 * np.log10(np.mean(errors))
