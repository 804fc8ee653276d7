"""The former home of these names, until their importers follow them."""

from turnlab.algorithms.presets import TurnPPO as TurnPPO
