"""The one way in which a model reaches a node: once, and from then on by its digest."""

from collections.abc import Callable
from typing import Generic, TypeVar

from firmware_interface.contract import Clock, Device
from firmware_interface.errors import DeviceError
from testbed.rig.nodes.service import Service

MAX_MODELS = 32

Model = TypeVar("Model")


class ModelService(Service, Generic[Model]):
    """A service whose requests name a model that `deploy` has sent. A subclass supplies `_decode`."""

    def __init__(self, device: Device, clock: Clock) -> None:
        super().__init__(device, clock)
        self._models: dict[str, Model] = {}

    def holds(self, digest: str) -> bool:
        return digest in self._models

    def load(self, digest: str, content: bytes) -> None:
        self._models[digest] = self._decode(content)
        if len(self._models) > MAX_MODELS:
            del self._models[next(iter(self._models))]

    def _decode(self, content: bytes) -> Model:
        raise NotImplementedError

    def _model_of(self, digest: str) -> Model:
        if digest not in self._models:
            raise DeviceError(f"it does not hold model {digest[:12]}: deploy the model first")
        return self._models[digest]


def deploy(node: ModelService, digest: str, to_bytes: Callable[[], bytes]) -> None:
    """Call it before each measurement, since a node forgets its oldest models, and all of them when it restarts."""
    if not node.holds(digest):
        node.load(digest, to_bytes())
