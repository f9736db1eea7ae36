import msgspec
import numpy as np
import pytest
import torch
from torch import nn

from firmware_interface.errors import InputError
from testbed.learn.links.tracing import trace
from testbed.phy.models.graph import OPERATIONS, Graph, Step


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def arithmetic(x):
    y = (1 - x) * 2 + x / 3 - (-x).abs() ** 1.5 + x.square().add(1).sqrt().log() + 1 / (2 + x.sin() * x.cos())
    y += x.exp().amax(1, keepdim=True) - x.mean(dim=-1, keepdim=True)
    pairs = y.view(len(y), -1, 2).sum(2).reshape((len(y), 3))
    return torch.cat(
        [pairs @ torch.arange(6.0).view(3, 2), y[..., 1::2], y[:, None, 0], y.unsqueeze(2).squeeze(2)], dim=1
    )


def test_every_operation_matches_torch_after_a_trip_through_json():
    torch.manual_seed(0)
    activations = [nn.ReLU(True), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Tanh()]
    others = [nn.Sigmoid(), nn.Softmax(1), nn.LogSoftmax(1), nn.LayerNorm(6), nn.BatchNorm1d(6), nn.Dropout()]
    seen = set()
    for layer in [*activations, *others, nn.Flatten(), nn.Linear(6, 2, bias=False), Function(arithmetic)]:
        network = nn.Sequential(nn.Linear(4, 6), layer)
        network(torch.randn(50, 4) * 3)  # moves the batch norm's statistics
        graph = trace(network, torch.randn(2, 4))
        graph = Graph(msgspec.json.decode(msgspec.json.encode(graph.steps), type=list[Step]), graph.constants)
        fresh = torch.randn(8, 4)
        np.testing.assert_allclose([graph(row) for row in fresh.numpy()], network(fresh).detach(), atol=2e-5)
        seen |= {step.operation for step in graph.steps}
    assert seen == OPERATIONS.keys()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.cumsum(1), "uses cumsum"),
        (lambda x: x * x[0, 0].item(), "same steps for every input"),
        (lambda x: x - x.mean(0), "each row of a batch alone"),
    ],
)
def test_a_network_that_would_deploy_wrongly_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        trace(Function(function), torch.arange(12.0).view(4, 3) + 1)


def test_a_stored_graph_can_name_only_known_operations():
    with pytest.raises(InputError, match="cannot run its load step"):
        Graph([Step("out", "load", ["weights.npy"], {})], {})(np.ones(3))
