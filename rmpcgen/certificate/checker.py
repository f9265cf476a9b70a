"""Check a guard's constants against the problem. No solver is involved: only norms and comparisons."""

from dataclasses import fields

import numpy as np

from rmpcgen.certificate.bounds import SLACK, bounds
from rmpcgen.certificate.guard import LARGEST_SIZE, cores, move_bounds, squared, state_bounds, within_limits
from rmpcgen.certificate.record import Guard
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import make_interface
from rmpcgen.records import Array


def _conditions(problem: Problem, guard: Guard) -> dict[str, Array | bool]:
    io, table, number = guard.interface, guard.table, guard.interface.arithmetic
    expected = make_interface(problem.frame, number.fixed)
    found, rate = bounds(problem, io, table, guard.AB), guard.rate[0]
    row_low, row_high = state_bounds(problem, io, guard.AB, guard.rows, found)
    move_low, move_high = move_bounds(problem, io)
    factors = table.L, table.F, guard.AB, guard.rows, guard.spread, guard.slack, guard.rate, guard.pace[:, None]
    signals: tuple[Array, ...] = table.size, guard.core, guard.blur, guard.delta
    signals += guard.row_low, guard.row_high, guard.move_low, guard.move_high
    K, n, m, blur = len(table), problem.n, problem.m, 2 * found.blur[found.blur > 0]
    shapes = [(guard.rows, problem.states.rows.shape), (guard.AB, problem.AB.shape), (guard.spread, (n + m,))]
    shapes += [(table.L, (K, n, n)), (table.F, (K, m, n)), (guard.slack, (1,)), (guard.rate, (1,))]
    shapes += [(guard.blur, blur.shape)]
    shapes += [(each, (K,)) for each in (guard.size_squared, guard.core, guard.core_squared, guard.delta, guard.pace)]
    shapes += [(each, row_low.shape) for each in (guard.row_low, guard.row_high)]
    shapes += [(each, move_low.shape) for each in (guard.move_low, guard.move_high)]
    conditions: dict[str, Array | bool] = {
        "every table has its full size": all(array.shape == shape for array, shape in shapes),
        "the scales and input limits are those of the spec": all(
            np.array_equal(getattr(io, field.name), getattr(expected, field.name)) for field in fields(io)
        ),
        "every constant is exact in the emitted format": all(number.holds(each) for each in factors)
        and all(np.array_equal(each, number.signal(each)) for each in signals),
        "L is upper triangular": not np.tril(table.L, -1).any(),
        "some ellipsoid meets every limit": 0 < table.hard <= len(table),
        "each threshold is the square of its radius": (guard.size_squared == squared(number, table.size))
        & (guard.core_squared == squared(number, guard.core)),
        "the budget falls": bool(0 < rate < 1) & (guard.pace > 0) & (guard.pace <= rate),
        "the budget starts above the state's value": guard.slack >= 1.25,
        "the gain contracts faster than the budget": found.rho < rate,
        "the core absorbs disturbance and rounding": cores(found, rate) ** 2 <= guard.core_squared,
        "the core lies inside the ellipsoid": (guard.core > 0)
        & (guard.core < table.size)
        & (table.size <= LARGEST_SIZE),
        "the allowance for sensor error is the one proved": (blur <= guard.blur)
        & (guard.blur <= SLACK * blur + 2 * number.unit),
        "the gain keeps the limits": within_limits(problem, table, found),
        "the margin on a proposed move covers disturbance and rounding": (guard.delta >= found.delta)
        & (guard.spread >= found.spread).all(1),
        "the state limits are tightened enough": (guard.row_low >= row_low) & (guard.row_high <= row_high),
        "the hard state limits are all tested": guard.hard_rows == int((~problem.states.soft).sum()),
        "the soft input limits are tightened enough": (guard.move_low >= move_low) & (guard.move_high <= move_high),
    }
    if len(blur):  # the remembered bound can equal the budget, so rounding must not hold that up
        conditions["the budget falls by a count or more"] = (1 - guard.pace) * guard.core >= number.unit
    if tracking := problem.frame.tracking:
        conditions["the integrator keeps to its headroom"] = bool(
            guard.steering and np.array_equal(guard.steering.headroom, number.signal(tracking.headroom / io.r_unit))
        )
        conditions["the applied setpoint moves only inside an ellipsoid"] = bool(
            guard.steering and (guard.steering.room_squared <= guard.size_squared[: table.hard]).all()
        )
    return conditions


def violations(problem: Problem, guard: Guard) -> list[str]:
    """The conditions of the proof that do not hold. None means that the promises are proved."""
    try:
        with np.errstate(all="ignore"):
            conditions = _conditions(problem, guard)
    except (ValueError, IndexError) as error:  # LinAlgError is a ValueError
        return [f"the table is well formed ({error})"]
    return [
        name + (f" (entry {np.argmin(held)})" if np.ndim(held) else "")
        for name, held in conditions.items()
        if not np.all(held)
    ]
