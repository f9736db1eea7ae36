"""Every module path that the manual of release 0.1.0 showed."""

import subprocess
import sys

import pytest

import testbed


@pytest.mark.parametrize(
    "program",
    [
        """
from testbed.beams.node import choose_beam_from_channel
from testbed.beams.scenes import rig_scenes
from testbed.beams.training import fit_channel_selector
from testbed.rig.emulated import bench_spec, with_drivers
from testbed.rig.hosting import host_roles
from testbed.beams import codebooks
import testbed.models.graph, testbed.surface.codebooks
assert codebooks is testbed.surface.codebooks and codebooks.__name__ == "testbed.surface.codebooks"
assert testbed.models.graph.OPERATIONS
""",
        """
import testbed
assert testbed.finetune.save_finetuning and testbed.folders.output_folder
assert testbed.beams.codebooks.near_field_codebook and testbed.models.graph.OPERATIONS
""",
    ],
    ids=["imported", "as attributes"],
)
def test_each_still_works(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def test_other_names_are_missing_as_usual():
    assert not hasattr(testbed, "nothing") and not hasattr(testbed.beams, "nothing")


def test_a_folder_of_caches_left_by_an_update_hides_nothing(tmp_path):
    (tmp_path / "models" / "__pycache__").mkdir(parents=True)
    program = f"import testbed; testbed.__path__.append({str(tmp_path)!r}); assert testbed.models.graph.OPERATIONS"
    subprocess.run([sys.executable, "-c", program], check=True)
