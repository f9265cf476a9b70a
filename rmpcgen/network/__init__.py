"""The symmetrical ReLU network, as a list of operations."""

from rmpcgen.network.operations import Anchor, Dense, Gain, Network, Operation, Polar

__all__ = ["Anchor", "Dense", "Gain", "Network", "Operation", "Polar"]
