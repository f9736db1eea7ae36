"""Sionna's TR 38.901 taps for four scenarios, no features. Prints links per CPU second at its best batch size."""

import time

import torch
from sionna.phy.channel.tr38901 import PanelArray, RMa, UMa

CARRIER_HZ = 3.5e9

torch.set_num_threads(1)
antenna = PanelArray(1, 1, "single", "V", "omni", CARRIER_HZ)


def seconds(model, mast_m, line_of_sight, batch):
    still = torch.zeros(batch, 1, 3)
    users_m = still + torch.tensor([0, 0, 1.5])
    users_m[:, 0, 0] = 35 + 465 * torch.rand(batch)
    masts_m, indoors = still + torch.tensor([0, 0, mast_m]), torch.zeros(batch, 1, dtype=torch.bool)
    started = time.process_time()
    model.set_topology(users_m, masts_m, still, still, still, indoors, line_of_sight)
    gains, _ = model(1, 1.0)
    assert len(gains) == batch
    return time.process_time() - started


@torch.no_grad()
def links_per_second(batch):
    rural, urban = RMa(CARRIER_HZ, antenna, antenna, "downlink"), UMa(CARRIER_HZ, "low", antenna, antenna, "downlink")
    cells = (rural, 35.0), (urban, 25.0)
    return 4 * batch / sum(seconds(*cell, line_of_sight, batch) for cell in cells for line_of_sight in (True, False))


print(max(links_per_second(batch) for batch in (250, 500, 1000)))
