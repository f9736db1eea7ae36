"""Learned models for the cases that only run them."""

import subprocess
import sys


def saved_model(code):
    """The folder of a model such as "8 bits in 4 uses". Another process trains it, so torch's memory does not count."""
    bits, uses = (word for word in code.split() if word.isdigit())
    script = f"import testbed; testbed.train_model({bits}, {uses}, seed=7).save('model')"
    subprocess.run([sys.executable, "-c", script], check=True)
    return "model"
