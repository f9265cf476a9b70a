"""The LMI robust MPC (Eqs. 7-15), solved offline and checked outside the solver."""

from rmpcgen.teacher.law import Labels, Status, Teacher, join, label_batch, prepare
from rmpcgen.teacher.workers import Workers, label_states

__all__ = ["Labels", "Status", "Teacher", "Workers", "join", "label_batch", "label_states", "prepare"]
