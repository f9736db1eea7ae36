"""An open rig whose algorithms are told other positions, while nothing moves."""

from firmware_interface.layout import BenchGeometry
from testbed.rig import Rig, RigSettings


class ToldRig(Rig):
    """The same open devices as `rig`, like the result of `Rig.using`."""

    def __init__(self, rig: Rig, bench: BenchGeometry) -> None:
        vars(self).update(vars(rig))
        self._told = rig.settings.as_in_force(bench=bench)

    @property
    def settings(self) -> RigSettings:
        return super().settings.as_in_force(bench=self._told.using(self.tx_name, self.rx_name).bench)
