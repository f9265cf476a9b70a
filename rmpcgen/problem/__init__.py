"""From a spec to one scaled, augmented polytopic problem. Later stages know nothing of units or delay."""

from rmpcgen.problem.record import Choices, Frame, Limits, Problem, Tracking

__all__ = ["Choices", "Frame", "Limits", "Problem", "Tracking"]
