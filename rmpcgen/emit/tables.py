"""Every constant of the emitted code is in one of these tables, so that the cross-check can read them all back."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate import Governor, Guard
from rmpcgen.emit.render import float_literal
from rmpcgen.errors import CheckError
from rmpcgen.network import Network
from rmpcgen.network.integer import quantum, whole
from rmpcgen.problem import Frame, Problem
from rmpcgen.problem.interface import LOAD_SCALE, Arithmetic, Interface
from rmpcgen.problem.setpoints import setpoint_scale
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
class Maker:
    number: Arithmetic

    def signal(self, name: str, values: Array, note: str = "", wide: bool = False) -> CTable:
        if self.number.fraction is None:
            return floats(name, values, note)
        held = whole(values, self.number.fraction)
        return integers(name, "wide", held, 64, note) if wide else integers(name, "real", held, 32, note)

    def factors(self, name: str, values: Array, note: str = "", keep: Array | None = None) -> CTable:
        """`keep` packs each matrix, after the shift has been taken from whole rows."""
        shift, kept = self.number.shift(values), values if keep is None else values[:, keep]
        if self.number.fixed:
            if not np.abs(values).sum(-1).max(initial=0) <= 2**31:  # a sum of their products could then overflow
                raise CheckError(f"The table {name} is too large for fixed point: use floats.")
            return integers(name, "real", whole(kept, shift), 32, note, shift)
        return floats(name, kept, note)


def output_quantum(problem: Problem, io: Interface) -> Array:
    """The physical size of one count of each measured output, in fixed point."""
    scale = problem.estimator.outputs.scale if problem.estimator else io.unit[: problem.frame.nx]
    return np.asarray(scale * io.arithmetic.unit, np.float32)


def _interface_tables(make: Maker, problem: Problem, io: Interface) -> list[CTable]:
    tables = [
        make.signal("Z_LOW", io.z_low, "Measurements are clamped to this box, which lies beyond every set."),
        make.signal("Z_HIGH", io.z_high),
        make.signal("U_LOW", io.u_low, "The hard input and rate limits, rounded inward."),
        make.signal("U_HIGH", io.u_high),
        make.signal("DU_LOW", io.du_low, wide=True),
        make.signal("DU_HIGH", io.du_high, wide=True),
        make.signal("ORIGIN", io.origin, "The operating point, for z and then u."),
        make.signal("R0", io.r0, "Setpoints are kept as deviations from this one."),
        make.factors("REST", io.rest_map, "How the equilibrium moves with the applied setpoint v."),
        make.signal("V_LOW", io.v_low),
        make.signal("V_HIGH", io.v_high),
    ]
    if not io.arithmetic.fixed:
        return [*tables, floats("SCALE", io.scale[io.nz :], "Powers of two."), floats("PER_SCALE", 1 / io.scale)]
    steps = np.concatenate([*quantum(io), *[output_quantum(problem, io)] * bool(problem.estimator)])
    return [*tables, floats("QUANTUM", steps, "One count of each input and move."), floats("PER_QUANTUM", 1 / steps)]


def _of_kind(guard: Guard, kind: str, values: Sequence[Array]) -> list[Array]:
    return [value for value, each in zip(values, guard.sets, strict=True) if each.exact.shape.kind == kind]


def _as_emitted(guard: Guard, values: Sequence[Array]) -> list[Array]:
    """From values for each set's measures. A polytope's faces are emitted in the order of its tree."""
    return [each[tree.order] if tree else each for each, tree in zip(values, guard.shortcuts.trees, strict=True)]


def _set_tables(make: Maker, guard: Guard, per_unit: Array) -> list[CTable]:
    sets, kinds = guard.sets, [each.exact.shape.kind for each in guard.sets]
    rows, first = _as_emitted(guard, [each.rows for each in sets]), np.cumsum([0, *(len(each.enter) for each in sets)])
    place, triangle = np.array([kinds[:k].count(kind) for k, kind in enumerate(kinds)]), _triangle(guard)
    tables = [
        integers("FIRST", "int16_t", first, 16, "Where each set's thresholds start."),
        integers("PLACE", "int16_t", place, 16, "How many sets of its kind come before each."),
    ]
    if L := _of_kind(guard, "ellipsoid", rows):
        tables.append(make.factors("L", np.array(L), "The upper triangle of each ellipsoid's L.", triangle))
    if faces := _of_kind(guard, "polytope", rows):
        tables.append(make.factors("FACE", np.vstack(faces) * per_unit[: faces[0].shape[1]], "The polytopes' faces."))
    thresholds = {
        "ENTER": ([each.enter for each in sets], "With a sample's measures under these, the true state is in the set."),
        "KEEP": ([each.keep for each in sets], "With one of them over these, it is not."),
        "NEXT": ([each.next for each in sets], "With a prediction's under NEXT - SPREAD . |y|, the next one is."),
    }
    return [
        *tables,
        *(
            make.signal(name, np.concatenate(_as_emitted(guard, each)), note)
            for name, (each, note) in thresholds.items()
        ),
        make.factors("SPREAD", np.array([each.spread for each in sets]) * per_unit),
        make.factors("GAIN", np.array([each.F for each in sets]), "The clipped move F z keeps the state in its set."),
    ]


def _triangle(guard: Guard) -> Array:
    return np.tri(guard.interface.nz, dtype=bool).T


def _plant_tables(make: Maker, guard: Guard, per_unit: Array) -> list[CTable]:
    tables = [
        make.factors("PLANT", guard.M * per_unit, "From y to the next z, at each vertex."),
        make.signal("MISS", guard.miss, "The next sample lies within MISS + MISS_SPREAD . |y| of those predictions."),
        make.factors("MISS_SPREAD", guard.miss_spread * per_unit),
        make.signal("FAR", guard.far, "Farther from rest than this, the setpoint counts as lost."),
    ]
    if guard.bias.any():
        tables.append(make.signal("BIAS", guard.bias, "What each vertex adds to that."))
    if len(order := guard.shortcuts.limits.order):
        note = "The limits on y, hard ones first, with tightened bounds."
        tables += [
            make.factors("LIMIT", guard.limit_rows[order] * per_unit, note),
            make.signal("LIMIT_LOW", guard.limit_low[order]),
            make.signal("LIMIT_HIGH", guard.limit_high[order]),
            make.factors("LIMIT_SPREAD", guard.limit_spread * per_unit),
        ]
    return tables


def _shortcut_tables(make: Maker, guard: Guard, per_unit: Array) -> list[CTable]:
    cuts, limits = guard.shortcuts, guard.shortcuts.limits
    tables = [
        make.factors("MEAN", cuts.mean * per_unit, "Shortcuts. From y to the next z, for the mean of the vertices."),
        *[make.signal("MEAN_BIAS", cuts.mean_bias)] * bool(guard.bias.any()),
        make.factors(
            "BLUR", cuts.blur * per_unit, "In each set, the vertices lie within BLUR . |y| + LEAST_BLUR of it."
        ),
        make.signal("LEAST_BLUR", cuts.least_blur),
    ]
    if len(limits.order):
        tables += [
            integers("ROWS_AT", "int32_t", limits.first, 32, "Where each limit's rows start in LIMIT."),
            make.factors("ENVELOPE_MIDDLE", limits.middle * per_unit, "Their middle, and how far they lie from it."),
            make.factors("ENVELOPE_WIDTH", limits.width * per_unit),
            make.signal("ENVELOPE_LOW", limits.low),
            make.signal("ENVELOPE_HIGH", limits.high),
        ]
    if trees := [each for each in cuts.trees if each]:
        whitening, note = np.array([each.whitening for each in trees]), "From z to a point's size in each polytope."
        below = np.concatenate([each.below for each in trees])
        tables += [
            make.factors("WHITENING", whitening, note, _triangle(guard)),
            make.signal("LEAST_SIZE", np.concatenate([each.least_size for each in trees])),
            make.factors("NORM", np.concatenate([each.norm[each.order] for each in trees])[:, None], "For each face."),
            make.factors("REACH", np.concatenate([each.reach for each in trees])[:, None]),
            integers("BELOW", "int16_t", below, 16),
        ]
    return tables


def _governor_tables(make: Maker, guard: Guard, governor: Governor) -> list[CTable]:
    room = np.concatenate(_as_emitted(guard, governor.room))
    tables = [
        make.signal("R_LOW", governor.r_low, "The range of the wanted setpoint."),
        make.signal("R_HIGH", governor.r_high),
        make.signal("STEP", governor.step, "From near rest, v may always move this far."),
        make.signal("ROOM", room, "It moves farther only while the sample stays under these."),
    ]
    if nearest := _of_kind(guard, "ellipsoid", governor.slide):
        tables.append(
            make.factors("NEAREST", np.vstack(nearest), "From z to the change of v that centres an ellipsoid.")
        )
    if slides := _of_kind(guard, "polytope", _as_emitted(guard, governor.slide)):
        tables.append(make.factors("SLIDE", np.vstack(slides), "The change of v for one unit of each face's measure."))
    return tables


def load_factors(frame: Frame, io: Interface) -> Array:
    """For each state: the factors of its sample, its prediction and its load in the change of that load."""
    assert frame.loads
    per_state = io.aim.scale[frame.load_entries] / LOAD_SCALE
    return io.arithmetic.coefficients(frame.loads.gain * np.column_stack([per_state, -per_state, -np.ones(frame.nx)]))


def middle_plant(problem: Problem, io: Interface) -> Array:
    return io.arithmetic.coefficients(problem.middle[: problem.frame.nx])


def tracked_outputs(frame: Frame, io: Interface) -> Array:
    assert frame.tracking
    return io.arithmetic.coefficients(frame.tracking.C * frame.scale[: frame.nx] / io.r_unit[:, None])


def proposer_tables(network: Network, problem: Problem, io: Interface) -> list[CTable]:
    frame, make, tables = problem.frame, Maker(io.arithmetic), []
    if frame.loads and not problem.estimator:
        tables = [make.factors("MIDDLE", middle_plant(problem, io), "From (z, u) to the middle plant's next state.")]
        if frame.measured and frame.measured.slopes.any():
            tables.append(make.factors("TRACKED", tracked_outputs(frame, io), "From z to the tracked outputs, less v."))
    if frame.loads:
        tables += [
            make.factors("LOAD_GAIN", load_factors(frame, io)),
            make.signal("MOST_LOAD", io.aim.high[frame.load_entries]),
        ]
    if 0 < frame.nr < len(io.aim.scale):
        tables.append(
            make.factors("AIM_REST", io.aim.rest_map, "How the equilibrium moves with the setpoint and any load.")
        )
    if (network.inputs > frame.nz or frame.n_measured) and not io.arithmetic.fixed:
        tables.append(floats("PER_AIM", 1 / io.aim.scale))
    if linear := network.linear:
        tables += [
            make.factors("LINEAR", io.arithmetic.coefficients(linear.gain), "The linear law, and its largest move."),
            make.signal("MOST_LINEAR", linear.bound),
        ]
    return tables


def working_setpoint(frame: Frame, io: Interface) -> Array:
    """The scaled v in one working unit. It is a power of two, so a factor takes it up exactly."""
    return io.r_unit / setpoint_scale(frame.tracking) if frame.tracking else io.r_unit


def guard_tables(guard: Guard, problem: Problem) -> list[CTable]:
    frame, io, make = problem.frame, guard.interface, Maker(guard.interface.arithmetic)
    per_unit = np.concatenate([np.ones(io.nz), working_setpoint(frame, io), np.ones(frame.nu)])
    tables = [
        *_interface_tables(make, problem, io),
        *_set_tables(make, guard, per_unit),
        *_plant_tables(make, guard, per_unit),
        *_shortcut_tables(make, guard, per_unit),
    ]
    if guard.governor:
        tables += _governor_tables(make, guard, guard.governor)
    return [each for each in tables if each.values.size]
