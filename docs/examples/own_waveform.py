# An OFDM symbol of your own, and its EVM against the transmit gain: python own_waveform.py [sim | emulated]
import sys

import numpy as np

import testbed


def evm(rig: testbed.Rig, point: dict) -> dict:
    sent = 1j ** np.random.default_rng(point["seed"]).integers(4, size=300)  # QPSK on tones 100 to 399 of 1,024
    rig.tx.transmit(8 * np.fft.ifft(np.r_[np.zeros(80), 15, np.zeros(19), sent], 1024))  # tone 80 is a pilot
    iq = rig.rx.capture(4096).iq
    offset = np.abs(np.fft.fft(iq - iq.mean(), 2**19)).argmax() / 2**19 - 80 / 1024  # between the two carriers
    channel = np.fft.fft(iq[:1024] * np.exp(-2j * np.pi * offset * np.arange(1024)))[100:400] / sent
    signal = np.abs(np.fft.fft(channel, 2**18) / 300).max() ** 2  # the part that one gain and one delay explain
    return {"evm_db": 10 * np.log10(np.mean(np.abs(channel) ** 2) / signal - 1), "level": np.abs(channel)}


experiment = {"measure": evm, "grid": {"pattern": ["plain", "bench"], "tx_gain_db": range(-28, -9, 3)}}
print(testbed.run_experiment(experiment, rig=sys.argv[1] if len(sys.argv) > 1 else "sim").results.evm_db)
