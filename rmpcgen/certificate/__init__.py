"""The table of ellipsoids behind the guard, and its checker. Nothing here knows of a network."""

from rmpcgen.certificate.record import Guard, Steering, Table

__all__ = ["Guard", "Steering", "Table"]
