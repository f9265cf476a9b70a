"""Every constant of the emitted code is in one of these tables, so that the cross-check can read them all back."""

import textwrap
from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate import Guard
from rmpcgen.emit.render import float_literal
from rmpcgen.errors import CheckError
from rmpcgen.network.integer import quantum, whole
from rmpcgen.problem.interface import Arithmetic
from rmpcgen.records import Array


@dataclass(frozen=True)
class CTable:
    """`values` has the C type's own dtype. A table of fixed-point factors has `shift` fraction bits."""

    name: str
    ctype: str
    values: Array
    note: str = ""
    shift: int | None = None

    @property
    def lines(self) -> list[str]:
        literal = float_literal if self.values.dtype.kind == "f" else str
        rows = self.values.reshape(-1, self.values.shape[-1]) if self.values.shape[-1] > 3 else [self.values.ravel()]
        return [line for row in rows for line in textwrap.wrap(" ".join(f"{literal(v)}," for v in row), 112)]

    @property
    def checksum(self) -> int:
        """Each byte times an odd number that depends on its place, modulo 2^32. Any one changed byte changes it."""
        data = np.frombuffer(self.values.astype(self.values.dtype.newbyteorder("<")).tobytes(), np.uint8)
        return int((data * np.full(len(data), 16777619, np.uint32).cumprod(dtype=np.uint32)).sum(dtype=np.uint32))


def integers(name: str, ctype: str, values: Array, bits: int, note: str = "", shift: int | None = None) -> CTable:
    if np.abs(values).max(initial=0) >= 2 ** (bits - 1):
        raise CheckError(f"The table {name} does not fit {bits}-bit fixed point: use floats.")
    return CTable(name, ctype, values.astype(f"i{bits // 8}"), note, shift)


def floats(name: str, values: Array, note: str = "") -> CTable:
    return CTable(name, "float", np.asarray(values, np.float32), note)


@dataclass(frozen=True)
class _Maker:
    number: Arithmetic

    def signal(self, name: str, values: Array, note: str = "", wide: bool = False, power: int = 1) -> CTable:
        if self.number.fraction is None:
            return floats(name, values, note)
        held = whole(values, power * self.number.fraction)
        return integers(name, "wide", held, 64, note) if wide else integers(name, "real", held, 32, note)

    def squares(self, name: str, values: Array, note: str = "") -> CTable:
        return self.signal(name, values, note, wide=True, power=2)

    def factors(self, name: str, values: Array, note: str = "", keep: Array | None = None) -> CTable:
        """`keep` packs each matrix, after the shift has been taken from whole rows."""
        shift, kept = self.number.shift(values), values if keep is None else values[:, keep]
        return (
            integers(name, "real", whole(kept, shift), 32, note, shift)
            if self.number.fixed
            else floats(name, kept, note)
        )


def guard_tables(guard: Guard) -> list[CTable]:
    io, table, steering, make = guard.interface, guard.table, guard.steering, _Maker(guard.interface.arithmetic)
    upper = np.triu(np.ones(table.L.shape[1:], bool))
    tables = [
        make.signal("Z_LOW", io.z_low, "Measurements are clamped to this box, which lies beyond every ellipsoid."),
        make.signal("Z_HIGH", io.z_high),
        make.signal("U_LOW", io.u_low, "The hard input and rate limits, rounded inward."),
        make.signal("U_HIGH", io.u_high),
        make.signal("DU_LOW", io.du_low, wide=True),
        make.signal("DU_HIGH", io.du_high, wide=True),
        make.signal("ORIGIN", io.origin, "The operating point, for z and then u."),
        make.factors("L", table.L, "Ellipsoid k is |L_k z| <= SIZE[k]. These are the upper triangles.", upper),
        make.factors("GAIN", table.F, "The move F_k z keeps the state in ellipsoid k, and inside the limits."),
        make.signal("SIZE", table.size),
        make.squares("SIZE_SQUARED", guard.size_squared),
        make.factors("CLOSENESS", (table.size.min() / table.size) ** 2),
        make.signal("CORE", guard.core, "The state ends up where |L_k z| <= CORE[k] for some k."),
        make.squares("CORE_SQUARED", guard.core_squared),
        make.signal("DELTA", guard.delta, "Disturbance, sensor error and rounding add at most DELTA + SPREAD . |y|."),
        make.factors("SPREAD", guard.spread),
        make.factors("PACE", guard.pace[:, None], "The factor by which the budget falls, in each ellipsoid."),
        make.factors("SLACK", guard.slack),
        make.factors("PLANT", guard.AB, "[A, B] at each vertex."),
        make.factors("LIMIT", guard.rows, "The state limits, hard ones first, with their tightened bounds."),
        make.signal("LIMIT_LOW", guard.row_low),
        make.signal("LIMIT_HIGH", guard.row_high),
        make.signal("MOVE_LOW", guard.move_low, "The soft input limits."),
        make.signal("MOVE_HIGH", guard.move_high),
    ]
    if guard.noisy:
        tables += [
            make.signal("BLUR", guard.blur, "Sensor error can put |L_k z| this far above a bound that holds."),
            make.factors("RATE", guard.rate, "Each gain lowers its own |L_k z| by this factor."),
        ]
    if io.arithmetic.fixed:
        steps = np.concatenate(quantum(io))
        tables += [floats("QUANTUM", steps, "One count of each input and move."), floats("PER_QUANTUM", 1 / steps)]
    else:
        tables += [floats("SCALE", io.scale[io.nz :], "Powers of two."), floats("PER_SCALE", 1 / io.scale)]
    if steering:
        tables += [
            make.signal("R0", io.r0, "Setpoints are kept as deviations from this one."),
            make.factors("REST", io.shift, "How the equilibrium moves with the applied setpoint v."),
            make.signal("R_LOW", steering.r_low),
            make.signal("R_HIGH", steering.r_high),
            make.signal("V_LOW", io.v_low),
            make.signal("V_HIGH", io.v_high),
            make.squares("ROOM_SQUARED", steering.room_squared, "v moves only as far as keeps the state within this."),
            make.factors("NEAREST", steering.nearest, "From a state to the v whose equilibrium is nearest."),
        ]
    if steering and steering.headroom.any():
        tables += [
            make.factors("TRACKED", steering.output, "From z to the output's distance from v."),
            make.signal("HEADROOM", steering.headroom),
            make.factors("INTEGRAL_GAIN", steering.integral_gain),
        ]
    return [each for each in tables if each.values.size]
