"""A job's exact plant, weights and limits, in absolute physical units."""

from typing import NamedTuple

import numpy as np
import sympy

from rmpcgen.problem.family import read_family
from rmpcgen.spec import load_spec
from rmpcgen.spec.expressions import evaluate_all, read_parameters


class Model(NamedTuple):
    """x+ = A x + B u + c."""

    A: np.ndarray
    B: np.ndarray
    c: np.ndarray

    def next(self, x, u):
        return self.A @ x + self.B @ u + self.c


class Box(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    def holds(self, values, slack=0.0):
        return bool(np.all((self.low - slack <= values) & (values <= self.high + slack)))


def vector(given, count):
    return np.full(count, given, float)


def _box(section, key, count):
    high = vector(section.get(f"{key}_max", np.inf), count)
    return Box(vector(section.get(f"{key}_min", -high), count), high)


class JobPlant:
    """Reads the keys that the jobs use: diagonal weights, and a missing minimum as minus the maximum.

    Parameter values come in rows, in the order of `ranges`.
    """

    def __init__(self, spec):
        parameters = read_parameters(load_spec(spec).spec.plant.parameters)
        self.ranges = {symbol.name: ends for symbol, ends in parameters.ranges.items()}
        self.middle = np.array([np.mean(ends) for ends in self.ranges.values()])
        self.measured = [list(self.ranges).index(name) for name in spec.get("measured", {})]
        self.reading_error = np.array([each["error"] for each in spec.get("measured", {}).values()])
        self.family = read_family(load_spec(spec).spec)
        self.n, self.m = n, m = self.family.n, self.family.m
        self.name, self.delay = spec["name"], spec["plant"].get("delay", 0)
        self.absolute, self.has_c = spec["plant"].get("coordinates") == "absolute", "c" in spec["plant"]
        point, limits, tracking = (spec.get(key, {}) for key in ("operating_point", "limits", "tracking"))
        self.x0, self.u0 = vector(point.get("x", 0), n), vector(point.get("u", 0), m)
        self.Q = np.diag(vector(spec["cost"]["Q"], n))
        self.R, self.dR = (np.diag(vector(spec["cost"].get(key, 0), m)) for key in ("R", "dR"))
        self.C, self.integral = np.reshape(tracking.get("C", []), (-1, n)), tracking.get("integral", False)
        sensor = spec.get("sensor", {})
        self.sensed = np.array(sensor.get("C", np.eye(n)), float)
        self.y_error = vector(sensor.get("y_error", sensor.get("x_error", 0)), len(self.sensed))
        norm = np.array([limits.get("u_norm", 0)], object)
        self._radius = sympy.lambdify(list(parameters.ranges), evaluate_all("u_norm", norm, parameters)[0] or np.inf)
        disturbance = spec.get("disturbance", {"E": np.zeros((n, 0))})
        self.E = np.array(disturbance["E"], float)
        self.w = _box(disturbance, "w", self.E.shape[1])
        self.u_limits, self.du_limits = _box(limits, "u", m), _box(limits, "du", m)
        Psi = np.reshape(limits.get("Psi", []), (-1, n))
        self.limit_rows = np.vstack([np.eye(n), Psi])
        self.row_limits = Box(*np.hstack([_box(limits, "x", n), _box(limits, "psi", len(Psi))]))

    def radius(self, values):
        """The longest move."""
        return float(self._radius(*values))

    def models(self, values, fraction=1.0, vertex=None):
        """A model for each row of values: of a vertex, or their mean. A continuous one may span part of a sample."""
        used = [list(self.ranges).index(symbol.name) for symbol in self.family.ranges]
        models, corners = [], self.family.unsampled(values[:, used])
        for matrix in self.family.sample(fraction * (corners.mean(1) if vertex is None else corners[:, vertex])):
            A, B = matrix[:, : self.n], matrix[:, self.n : self.n + self.m]
            c = matrix[:, -1] if self.has_c else np.zeros(self.n)
            models.append(Model(A, B, c if self.absolute else c + self.x0 - A @ self.x0 - B @ self.u0))
        return models

    def rest(self, model, r):
        """The state and input that hold this model at the setpoint r, or the operating point if nothing is tracked."""
        if not len(self.C):
            return self.x0, self.u0
        equations = np.vstack([np.hstack([np.eye(self.n) - model.A, -model.B]), np.pad(self.C, [(0, 0), (0, self.m)])])
        solution = np.linalg.solve(equations, np.concatenate([model.c, r]))
        return solution[: self.n], solution[self.n :]
