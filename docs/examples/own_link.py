"""A code and a waveform of your own. docs/modem.md shows how to use them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

import testbed


@dataclass
class Repetition(testbed.Code):
    times: int = 3

    def coded_bits(self, data_bits):
        return self.times * data_bits

    def encode(self, bits):
        return np.tile(bits, self.times)

    def decode(self, soft_bits, data_bits):
        return soft_bits.reshape(-1, self.times, data_bits).sum(axis=1) < 0


MARK = 2.0 * signal.max_len_seq(7)[0] - 1
HEADER_PLACES = np.arange(60)


@dataclass
class PilotPairs(testbed.Waveform):
    """Square pulses, with a pilot before every symbol. It follows no symbol clock, so keep frames short."""

    width: int = 4

    def modulate(self, header, symbols, link):
        data = np.r_[1 - 2 * (header >> HEADER_PLACES & 1), symbols]
        pairs = np.c_[np.resize(MARK, len(data)), data]
        return link.rms_level * np.repeat(np.r_[MARK, pairs.ravel()], self.width)

    def demodulate(self, iq, link):
        pulses = np.convolve(iq - iq.mean(), np.ones(self.width))[self.width - 1 :]
        steps = np.exp(1j * np.angle(pulses[self.width :] * pulses[: -self.width].conj()))
        marks = signal.correlate(steps, np.repeat(MARK[1:] * MARK[:-1], self.width), "full") / (126 * self.width)
        for end in signal.find_peaks(abs(marks), height=0.4, distance=100 * self.width)[0]:
            start = end + 1 - 126 * self.width + self.width // 2
            after, turn = pulses[start + len(MARK) * self.width :: self.width], np.angle(marks[end])
            if len(after) < 120:
                continue
            header = int((self.equalised(after[:120], turn)[0].real < 0) @ (1 << HEADER_PLACES))
            count = link.payload_symbols(header)
            if count is not None and len(after) >= 120 + 2 * count:
                data, noise = self.equalised(after[: 120 + 2 * count], turn)
                yield testbed.Burst(header, data[60:], noise, start)

    def equalised(self, values, turn):
        pilots, data = (values * np.exp(-1j * turn * np.arange(len(values)))).reshape(-1, 2).T
        pilots = pilots * np.resize(MARK, len(pilots))
        gains = ndimage.uniform_filter1d(pilots, 15)
        return data / gains, np.mean(abs(pilots / gains - 1) ** 2)
