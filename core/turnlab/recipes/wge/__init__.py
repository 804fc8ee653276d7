"""Workflow-guided exploration (Liu et al., arXiv 1802.08802), with DOMNet, the pixel CNN, and A2C to train them."""

import json
from contextlib import suppress
from pathlib import Path

NETWORKS = ("cnn", "domnet")
CONFIG_KEY = "turnlab_network"  # in a saved network's config.json, this key holds its name


def network_in(name: str | Path) -> str | None:
    """Return the network that a policy's name or folder stands for, or None if it is not one of them."""
    if name in NETWORKS:
        return str(name)
    with suppress(OSError, ValueError, AttributeError):
        if (kind := json.loads((Path(name).expanduser() / "config.json").read_bytes()).get(CONFIG_KEY)) in NETWORKS:
            return str(kind)
    return None
