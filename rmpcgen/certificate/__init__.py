"""The invariant sets behind the guard, and the constants that it is emitted with. Nothing here knows of a network."""

from rmpcgen.certificate.record import EmittedSet, Governor, Guard, InvariantSet, Table
from rmpcgen.certificate.shapes import Ellipsoid, Polytope, Shape

__all__ = ["Ellipsoid", "EmittedSet", "Governor", "Guard", "InvariantSet", "Polytope", "Shape", "Table"]
