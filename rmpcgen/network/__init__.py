"""The symmetrical ReLU network, as a list of operations."""

from rmpcgen.network.operations import Anchor, Dense, Gain, Linear, Network, Operation, Polar, Window

__all__ = ["Anchor", "Dense", "Gain", "Linear", "Network", "Operation", "Polar", "Window"]
