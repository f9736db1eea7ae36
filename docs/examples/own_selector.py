"""Train your own torch network as a beam selector, save it, and run it in the ris node."""

from torch import Tensor, nn

import testbed


class GatedSelector(nn.Module):
    """Maps the probes' amplitudes, (n, probes), to a logit for each beam, (n, beams)."""

    def __init__(self, probes: int, beams: int) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(probes, 96), nn.Linear(probes, 96)
        self.head = nn.Sequential(nn.LayerNorm(96), nn.Linear(96, 96), nn.GELU(), nn.Linear(96, beams))

    def forward(self, amplitudes: Tensor) -> Tensor:
        return self.head(self.value(amplitudes) * self.gate(amplitudes).sigmoid())


with testbed.open_rig("sim") as rig:
    layout, settings = rig.panel.layout, rig.settings
    trained = testbed.train_selector(layout, settings.frequency_hz, settings.bench, network=GatedSelector, steps=300)
    trained.save("gated-selector")

    # The saved selector needs neither torch nor the class above.
    choice, gain_db = testbed.deploy_selector(rig, testbed.load_selector("gated-selector"))
    print(f"Beam {choice.index} gains {gain_db:.1f} dB over a plain reflector")
