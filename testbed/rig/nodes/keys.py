"""CURVE keys: a node proves who it is, and admits only the coordinators whose public keys it holds."""

import re
import shutil
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

from firmware_interface.errors import InputError
from testbed.store.folders import check_unused

ADMITTED_FOLDER = "coordinators"
KEY_CHARACTERS = 40


def make_keys(folder: Path, coordinator: str = "coordinator") -> tuple[Path, Path]:
    """Make keys for one coordinator, and the nodes' too if `folder` has none. Returns (nodes', coordinator's)."""
    if coordinator.lower() == "node" or not re.fullmatch(r"\w[\w-]*", coordinator):
        raise InputError(f"{coordinator!r} cannot name a coordinator: use letters, digits and '-', and not 'node'")
    node_folder, coordinator_folder = folder / "node", folder / coordinator
    if coordinator_folder.exists():
        raise InputError(f"{coordinator_folder} exists and is never overwritten: give another --coordinator name")
    if not (node_folder / "node.key_secret").exists():
        _make_pair(node_folder, "node")
    (node_folder / ADMITTED_FOLDER).mkdir(exist_ok=True)
    shutil.copy(_make_pair(coordinator_folder, "coordinator"), node_folder / ADMITTED_FOLDER / f"{coordinator}.key")
    shutil.copy(node_folder / "node.key", coordinator_folder)
    return node_folder, coordinator_folder


def _make_pair(folder: Path, name: str) -> str:
    check_unused(folder).mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    public_file, secret_file = zmq.auth.create_certificates(folder, name)
    Path(secret_file).chmod(0o600)
    return public_file


def _load(folder: Path, name: str) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(folder / name)
    except (OSError, ValueError):
        raise InputError(
            f"{folder} has no readable {name}. `ris-testbed keys FOLDER` makes FOLDER/node, for `node --keys`, "
            "and FOLDER/coordinator, for `keys` in the rig file."
        ) from None
    if not _is_key(public):
        raise InputError(f"{folder / name} is damaged: copy it again from where `ris-testbed keys` made it")
    return public, secret


def _load_pair(folder: Path, name: str) -> tuple[bytes, bytes]:
    public, secret = _load(folder, name)
    if secret is None or not _is_key(secret):
        raise InputError(f"{folder / name} holds no secret key: copy it again from where `ris-testbed keys` made it")
    return public, secret


def _is_key(text: bytes) -> bool:
    return len(text) == KEY_CHARACTERS and set(text) <= set(z85.Z85CHARS)


def check_node_keys(folder: Path) -> None:
    """Refuse a folder with which a node would start, and then admit nobody or fewer than it seems to."""
    _load_pair(folder, "node.key_secret")
    admitted = folder / ADMITTED_FOLDER
    files = sorted(admitted.glob("*.key"))
    if not files:
        raise InputError(
            f"{admitted} {'holds no .key file' if admitted.is_dir() else 'is missing'}, so the node would admit no "
            "coordinator: copy the whole node folder that `ris-testbed keys` made"
        )
    for file in files:
        _load(admitted, file.name)


def secure_node(socket: zmq.Socket, folder: Path) -> Path:
    """Returns the folder of the public keys to admit."""
    socket.curve_publickey, socket.curve_secretkey = _load_pair(folder, "node.key_secret")
    socket.curve_server = True
    return folder / ADMITTED_FOLDER


def secure_coordinator(socket: zmq.Socket, folder: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _load_pair(folder, "coordinator.key_secret")
    socket.curve_serverkey = _load(folder, "node.key")[0]
