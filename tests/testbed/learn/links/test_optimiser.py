import copy

import torch
from torch import nn

from testbed.learn.links.optimiser import Adam


def test_it_takes_the_steps_of_torchs_own_adam():
    ours = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
    ours[0].bias.requires_grad_(False)
    theirs, inputs, unused = copy.deepcopy(ours), torch.randn(8, 3), nn.Parameter(torch.ones(2))
    optimiser = Adam(ours[0].parameters(), ours[2].parameters(), [unused], beta2=0.9)
    groups = [{"params": theirs[0].parameters(), "lr": 0.1}, {"params": theirs[2].parameters(), "lr": 0.01}]
    reference = torch.optim.Adam(groups, betas=(0.9, 0.9), fused=True)
    for _ in range(5):
        optimiser.descend(ours(inputs).square().mean(), 0.1, 0.01, 1.0)
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert unused.tolist() == [1, 1]
