"""From outputs and dead time to a problem that the guard can serve."""

from rmpcgen.estimator.design import TooCoarseError, guarded_problems
from rmpcgen.estimator.guarded import restored_problem, without_estimator

__all__ = ["TooCoarseError", "guarded_problems", "restored_problem", "without_estimator"]
