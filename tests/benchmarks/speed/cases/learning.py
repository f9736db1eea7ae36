import math
from pathlib import Path

import numpy as np
import tomli_w

import testbed
from testbed.rig import load_rig
from testbed.store.settings_files import to_table
from tests.benchmarks.speed.harness import EXAMPLES, Job, case, command, node_rig

CODES = ("4 bits in 1 use", "8 bits in 8 uses")
ELEMENTS = (256, 4096)
AMPLIFIER_RIG = EXAMPLES / "compressing-amplifier.toml"


def bits_and_uses(code):
    return [int(word) for word in code.split() if word.isdigit()]


def training(code, **options):
    bits, uses = bits_and_uses(code)
    testbed.train_model(1, uses, **options | {"steps": 1})
    yield Job(lambda: testbed.train_model(bits, uses, seed=7, **options))


@case("Train a link", "Python", CODES, "")
def train(code):
    yield from training(code)


@case("Train a link through impairments, 300 steps", "Python", CODES, "")
def train_through_impairments(code):
    yield from training(code, channel=testbed.Impairments(backoff_db=5, phase_noise_deg=1), steps=300)


@case("`train`, with its counts and report", "CLI", CODES, "")
def train_command(code):
    bits, uses = bits_and_uses(code)
    yield Job(lambda: command("train", "--bits", bits, "--uses", uses, "--seed", 7))


def finetuning_round(rig_file, points):
    from testbed.learn.finetune.learner import Learner

    with testbed.open_rig(rig_file) as rig:
        rig.tx.set_gain(-16)
        learner = Learner(rig, testbed.load_model(f"{points}qam"), seed=7)
        symbols = learner.round(1, with_encoder=True).symbols
        yield Job(lambda: learner.round(1, with_encoder=True), symbols)


@case("One round of fine-tuning", "Python", (16, 256), "points", "symbol")
def finetune(points):
    yield from finetuning_round(AMPLIFIER_RIG, points)


@case("One round of fine-tuning", "nodes", (16, 256), "points", "symbol")
def finetune_through_nodes(points):
    with node_rig(AMPLIFIER_RIG) as rig_file:
        yield from finetuning_round(rig_file, points)


@case("`finetune`, with its gain searches, baselines and report", "CLI", (64,), "points")
def finetune_command(points):
    yield Job(lambda: command("finetune", "--rig", AMPLIFIER_RIG, "--bits", int(math.log2(points)), "--seed", 7))


def write_panel_rig(elements):
    """The default bench with another square panel, as rig.toml."""
    side = math.isqrt(elements)
    settings = load_rig("sim").with_keys({"panel.rows": side, "panel.columns": side})
    Path("rig.toml").write_text(tomli_w.dumps(to_table(settings)))
    return settings


def saved_selector(elements):
    """Trained in another process, so that torch's memory is not counted."""
    write_panel_rig(elements)
    command("selector", "--rig", "rig.toml", "--steps", 1, "--out", "selector")
    return testbed.load_selector("selector")


@case("Train a selector", "Python", ELEMENTS, "elements")
def train_selector(elements):
    rig = write_panel_rig(elements)
    testbed.train_selector(testbed.PanelLayout(2, 2), rig.frequency_hz, rig.bench, steps=1)
    yield Job(lambda: testbed.train_selector(rig.panel.layout, rig.frequency_hz, rig.bench, seed=7))


@case("`selector`", "CLI", ELEMENTS[:1], "elements")
def selector_command(elements):
    write_panel_rig(elements)
    yield Job(lambda: command("selector", "--rig", "rig.toml", "--seed", 7))


@case("Name a beam from 16 powers", "Python", ELEMENTS[1:], "elements")
def name_a_beam(elements):
    selector, powers = saved_selector(elements), np.random.default_rng(7).exponential(size=16)
    yield Job(lambda: selector.choose(powers))


@case("Measure 16 probes and show the beam", "nodes", ELEMENTS, "elements")
def choose_through_nodes(elements):
    selector = saved_selector(elements)
    with node_rig("rig.toml") as rig_file, testbed.open_rig(rig_file) as rig, testbed.PowerMeter(rig) as measure:
        yield Job(lambda: testbed.choose_beam(rig, selector, measure))


@case("`beam`", "CLI", ELEMENTS, "elements")
def beam_command(elements):
    saved_selector(elements)
    yield Job(lambda: command("beam", "selector", "--rig", "rig.toml"))


@case("Reproduce the autoencoder paper at its widths, down to SER 1e-3", "Python", (60,), "of its 600 steps")
def reproduce(steps):
    from testbed.apps.reproduce.autoencoder import reproduce_autoencoder

    yield Job(lambda: reproduce_autoencoder(seed=7, steps=steps, lowest_ser=1e-3))
