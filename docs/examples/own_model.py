"""Train your own torch encoder and decoder, save them, and send frames with them across a rig."""

from torch import manual_seed, nn

import testbed

BITS, USES = 4, 2

manual_seed(0)
# Messages, int64 (n,), to I and Q of each use, (n, 2 * USES). Training scales these to unit mean power.
encoder = nn.Sequential(nn.Embedding(2**BITS, 32), nn.ReLU(), nn.Linear(32, 2 * USES))
# Received I and Q to one logit per message.
decoder = nn.Sequential(nn.Linear(2 * USES, 48), nn.Tanh(), nn.Linear(48, 2**BITS))

model = testbed.train_model(BITS, USES, seed=0, encoder=encoder, decoder=decoder, steps=800, name="my-model")
model.save("my-model")  # any command that takes a scheme now takes this folder, and needs no torch for it
print(f"compiled as a {model.record['compiled_as']}, losing {model.record['compile_loss_db']:.3f} dB")
print(f"white noise: SER {testbed.symbol_error_rate(model, esn0_db=8).rate:.2e} at 8.00 dB")

with testbed.open_rig("sim") as rig, testbed.FrameLink(rig, "my-model") as link:
    link.aim_at(esn0_db=8)
    tally = link.count(min_errors=500)
print(f"simulated rig: SER {tally.ser:.2e} at {tally.esn0_db:.2f} dB")
