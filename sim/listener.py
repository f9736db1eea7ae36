"""A receiver on the air: the sum of every transmitter, the interference and its own noise."""

import math

import numpy as np

from firmware_interface.radio_keys import Converter
from firmware_interface.samples import IQ, phasors
from sim.downconversion import Downconverter, PhaseNoiseSource
from sim.interference import Interference
from sim.link import AirLink, Carrier
from sim.radios import RadioState, ReceiveFrontend
from sim.scene import Epoch, Scene
from sim.settings import SimInterference, SimReceiver
from sim.settling import Elements
from sim.stations import Sender, Station, Tuned
from sim.streams import random_stream
from sim.timeline import Timeline

CHUNK = 1 << 15  # samples over which drift is taken as constant
_NO_CARRIER = Carrier(0.0, 0.0, 1.0)


class Listener(Station):
    """The link from "tx" is turned in the same pass that adds the noise. Each further one takes a pass of its own."""

    def __init__(
        self, name: str, truth: SimReceiver, antenna: str, converter: Converter | None, state: RadioState, scene: Scene
    ) -> None:
        super().__init__(name, truth, antenna, converter, state)
        self.frontend = ReceiveFrontend(truth, scene.settings.seed, name)
        self.links: dict[str, AirLink] = {}
        """By the transmitter's name."""
        self._scene = scene

    def hear(self, sender: Sender) -> None:
        """It takes effect at the next `restart_noise`."""
        self.links[sender.name] = AirLink(sender, self, self.frontend, self._scene)

    def restart_noise(self, point: tuple[int, ...], start_s: float) -> None:
        self._origin_s = start_s
        self._main_link = self.links.get("tx")
        oscillators = [*(self._main_link.sender.oscillators if self._main_link else ()), *self.oscillators]
        own = "" if self.name == "rx" else f" of {self.name}"
        rng = random_stream(f"receiver noise{own}", *point)
        self._downconverter = Downconverter(oscillators, self.frontend, rng, start_s)
        self._further_links = []
        for name, link in self.links.items():
            if link is not self._main_link:
                rng = random_stream(f"phase noise from {name} to {self.name}", *point)
                phase_noise = PhaseNoiseSource([*link.sender.oscillators, *self.oscillators], rng, start_s)
                self._further_links.append((link, phase_noise))
        self._interference = None
        if self._scene.settings.interference != SimInterference():
            self._interference = Interference(self._scene.settings.interference, self._scene.opening_hz, point, own)

    def render(self, start_s: float, samples: int, panel: Timeline[Elements]) -> tuple[IQ, bool]:
        iq = np.empty(samples, np.complex64)
        clipped, done = False, 0
        rate_hz = self.tunings.at(start_s)[0].state.sample_rate_hz
        self._downconverter.skip_to(start_s)
        while done < samples:
            time_s = start_s + done / rate_hz
            tuned, _, rx_until_s = self.tunings.at(time_s)
            shown, _, panel_until_s = panel.at(time_s)
            epoch, scene_until_s = self._scene.epoch_at(time_s)
            until_s = min(rx_until_s, panel_until_s, scene_until_s)
            for link in self.links.values():
                until_s = min(until_s, link.steady_until_s(time_s))
            count = max(math.ceil(min((until_s - time_s) * rate_hz, CHUNK, samples - done)), 1)
            clipped |= self._render_steady(time_s, tuned, rate_hz, epoch, shown, iq[done : done + count])
            done += count
        return iq, clipped

    def _render_steady(
        self, start_s: float, tuned: Tuned, rate_hz: float, epoch: Epoch, shown: Elements, out: IQ
    ) -> bool:
        """Fill `out`, during which nothing changes, and say whether it clipped."""
        rx, sideband = tuned.state, self.sideband
        rx_amplitude = self.frontend.amplitude(rx.gain_db, start_s)
        if self._main_link:
            turns, offset_hz, amplitude = self._main_link.read(
                start_s, self._origin_s, tuned, rate_hz, epoch, shown, out
            )
        else:
            turns, offset_hz, amplitude = _NO_CARRIER
            out[:] = 0
        amplitude *= rx_amplitude
        if self._interference and rx.lo_on:
            # The downconverter scales and turns all of `out` as the rig's own signal, so that is undone beforehand.
            own_carrier = phasors(2 * np.pi * ((turns + offset_hz / rate_hz * np.arange(out.size)) % 1))
            foreign = self._interference.render(start_s, out.size, self.on_air_hz(rx), rx.sample_rate_hz, rx_amplitude)
            out += foreign / (amplitude * own_carrier)

        further = None
        for link, phase_noise in self._further_links:
            if link.is_heard(start_s, rx):
                arriving = np.empty_like(out)
                carrier = link.read(start_s, self._origin_s, tuned, rate_hz, epoch, shown, arriving)
                phase_noise.skip_to(start_s)
                phase_noise.turn(
                    arriving, rate_hz, carrier.start_turns, carrier.offset_hz, carrier.amplitude * rx_amplitude
                )
                further = arriving if further is None else further + arriving

        if sideband < 0:
            np.conjugate(out, out=out)
            further = None if further is None else further.conj()
        noise_power = self.frontend.noise_power(rx, start_s)
        return self._downconverter.convert(
            out, further, rate_hz, sideband * turns, sideband * offset_hz, amplitude, noise_power
        )
