"""The largest polytope in a box that a clipped gain keeps invariant, by cutting planes.

Each face asks that the next state lies behind it, at every vertex and on every branch of the clip. Those conditions are
linear. The ones that some corner breaks become faces in turn, until none is left.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import QhullError

from rmpcgen.certificate.chain import least_step
from rmpcgen.certificate.fitting import SMALLEST_TERMINAL, contracts, is_sound, offset_free_growth, terminal_for
from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.record import InvariantSet
from rmpcgen.certificate.shapes import Polytope, box_support
from rmpcgen.problem.record import EXTENT
from rmpcgen.records import Array

MOST_FACES = 1000
_ROUNDS = 400
_MOST_WANTED = 0.8 * EXTENT  # that a gain may ask of an input, before the clip
# Of the contraction that a cut aims at: so much is enough to stop. The gap between them sets the number of faces.
_STOP = 0.1
_STRIDE = 0.05  # a step in which the closed loop moves the state by less is lengthened to this, for the cuts
# A core's box, in times the reach of the worst disturbance under constant plants, and the depth of its cuts.
_CORE_BOXES = (1.15, 0.02), (1.4, 0.02), (1.8, 0.02), (2.5, 0.03), (2.0, 0.3), (4.0, 0.4), (10.0, 0.5), (40.0, 0.6)
_NEST_BOXES = 1.1, 1.3, 1.7, 2.5, 4.0, 8.0  # times what a terminal set must hold
_CORE_WORK = 4e9
_NEST_DEPTH = 0.02  # of a nest's cuts. Deeper ones need fewer faces, and lose volume
_HULL_WORK, _ROUND_WORK = 300, 3e5  # what a round is charged for each corner and dimension of its hull, and in any case
# Times a sample's error, that the limits are tightened by in each attempt, and a share of each limit that goes with it.
# More loses volume, and passes the check more surely.
_SAMPLE_ERRORS, _PAD = (1.1, 2.0, 4.0), 1e-5
# An impulse response is summed over so many time constants, with a count of samples in this range, in about so many
# strides. More strides are more exact, and take longer.
_TIME_CONSTANTS, _SAMPLES, _STRIDES = 6, (10, 1e7), 150
_TINY_REACH = 30  # times the smallest terminal set: with less reach, only roomy boxes are tried, which need few faces
_THINNEST = 0.05  # each side of a core's box is at least this much of the outer set's, scaled to the longest side
_ROOMIER, _FEWER_FACES = 1.25, 0.6  # a box so much larger is taken if its core has under this share of the faces
# A core stays inside its holder by so many errors of a sample, and by these shares of each face's room and bound. More
# passes the test of entry more surely, and leaves a core less often.
_ENTRY_ERRORS, _ROOM_SLACK, _BOUND_SLACK = 2.1, 0.01, 1e-5
_LEAST_ROOM = 2e-5  # of each bound: with less room, those shares could leave a rest outside


@dataclass
class Work:
    """Counts corners and conditions, and not seconds, so that the same spec always gives the same sets."""

    left: float


def _closed_loops(margins: Margins, F: Array) -> Array:
    return np.asarray(margins.plant.M[:, :, : margins.n] + margins.plant.M[:, :, margins.d :] @ F)


def decay(margins: Margins, F: Array) -> float:
    """The share by which the slowest mode of any constant plant shrinks in a sample, under the unclipped gain."""
    return float(1 - np.abs(np.linalg.eigvals(_closed_loops(margins, F))).max())


def _with_faces(shape: Polytope, conditions: Array) -> Polytope | None:
    """Conditions are maps from (s, 1) that must not be positive. None if they leave a setpoint's rest outside."""
    n = shape.n
    if (box_support(conditions[:, n:-1], shape.setpoints) + conditions[:, -1] >= 0).any():
        return None
    faces = conditions / np.linalg.norm(conditions[:, :n], axis=1, keepdims=True)
    return Polytope(
        np.vstack([shape.rows, faces[:, :-1]]), np.concatenate([shape.bound, -faces[:, -1]]), shape.setpoints
    )


def _deepest(conditions: Array, corners: Array, excess: Array, most: int) -> Array:
    """The deepest cuts, less those whose worst corner a deeper one has cut off already."""
    waiting, picked = np.argsort(-excess), list[int]()
    while len(waiting) and len(picked) < most:
        picked.append(waiting[0])
        waiting = waiting[1:][corners[waiting[1:]] @ conditions[waiting[0], :-1] + conditions[waiting[0], -1] <= 0]
    return np.array(picked, int)


def _cut_down(margins: Margins, shape: Polytope, F: Array, limits: Array, depth: float, work: Work) -> Polytope | None:
    """Each slice of the result contracts about its rest. Cuts aim at `depth` times the gain's own decay."""
    n, d, closed = margins.n, margins.d, _closed_loops(margins, F)
    # A set that is invariant under the longer step I + k (M - I) is so under M, which is a blend of that and I.
    stride = max(1.0, _STRIDE / np.abs(np.linalg.eigvals(closed - np.eye(n))).max())
    gap = depth * min(1.0, stride * decay(margins, F))

    def conditions_of(faces: Array, bound: Array, share: float, steps: Array) -> Array:
        """H z+ <= (1 - share) (bound - G v)."""
        now = np.pad(faces[:, :n], ((0, 0), (0, d + 1 - n)))
        room = np.column_stack([0 * faces[:, :n], -faces[:, n:], bound])
        return np.asarray((now + stride * (steps - now) - (1 - share) * room).reshape(-1, d + 1))

    # A condition is tested in its loose form, and cut in its deep one. `owners` has the face that each is for.
    loose, deep, owners, fresh = limits, limits, np.full(len(limits), -1), np.arange(len(shape.rows))
    for _ in range(_ROUNDS):
        touching = shape.hull[1]
        fresh = fresh[np.isin(fresh, touching)]
        steps = margins.face_conditions(shape, F, shape.rows[fresh])
        loose, deep = (
            np.vstack([old, conditions_of(shape.rows[fresh], shape.bound[fresh], share, steps)])
            for old, share in ((loose, _STOP * gap), (deep, gap))
        )
        owners = np.concatenate([owners, np.broadcast_to(fresh, steps.shape[:3]).ravel()])
        corners = shape.farthest(loose[:, :-1])
        excess = ((loose[:, :-1] * corners).sum(1) + loose[:, -1]) / (np.abs(loose[:, -1]) + 1e-300)
        broken = (excess > 0) & ((owners < 0) | np.isin(owners, touching))
        work.left -= len(shape.hull[0]) * (_HULL_WORK * d + len(loose)) + _ROUND_WORK
        renumbered = np.full(len(shape.rows) + 1, -1)
        renumbered[touching] = np.arange(len(touching))
        shape = Polytope(shape.rows[touching], shape.bound[touching], shape.setpoints)
        if not broken.any():
            return shape
        if len(touching) > MOST_FACES or work.left < 0:
            return None
        loose, deep, owners = loose[broken], deep[broken], renumbered[owners[broken]]
        picked = _deepest(deep, corners[broken], excess[broken], max(4, len(touching) // 2))
        if not (smaller := _with_faces(shape, deep[picked])):
            return None
        shape, fresh, left = smaller, len(touching) + np.arange(len(picked)), np.setdiff1d(np.arange(len(deep)), picked)
        loose, deep, owners = loose[left], deep[left], owners[left]
    return None


def _box(margins: Margins, half_widths: Array) -> Polytope:
    axes = np.eye(margins.n, margins.d)
    return Polytope(np.vstack([axes, -axes]), np.tile(half_widths, 2), margins.plant.setpoints)


def largest_polytope(
    margins: Margins, F: Array, half_widths: Array, soft: bool, depth: float, work: Work
) -> Polytope | None:
    """Within a box, and inside the limits. None where there is none, or it has too many faces."""
    shape: Polytope | None = _box(margins, half_widths)
    error = margins.problem.vouches_after_kicks * margins.plant.sensor + margins.sample_error(half_widths)
    wanted = np.pad(np.vstack([F, -F]), ((0, 0), (0, margins.d + 1 - margins.n)))
    wanted[:, -1] = -_MOST_WANTED
    try:
        # The limits must hold for samples, which lie about one error beyond the set. A sharp corner can need more.
        for errors in _SAMPLE_ERRORS:
            assert shape
            limits = margins.limit_conditions(
                shape if errors > _SAMPLE_ERRORS[0] else _box(margins, np.minimum(half_widths, 1)), F, soft
            )
            limits[:, -1] += errors * np.abs(limits[:, : margins.n]) @ error + errors * _PAD * np.abs(limits[:, -1])
            shape = _cut_down(margins, shape, F, np.vstack([limits, wanted]), depth, work)
            if not shape or is_sound(margins, shape, F, soft):
                return shape
    except QhullError, np.linalg.LinAlgError:
        pass
    return None


def disturbed_reach(margins: Margins, F: Array) -> Array:
    """How far disturbance, drift and sensor error can drive each entry of z, under the worst constant plant."""
    plant, n, d = margins.plant, margins.n, margins.d
    error = np.diag(plant.sensor + margins.offset[:n])
    B = plant.M[:, :, d:]
    pushes = np.concatenate([plant.pushes, B @ F @ error, B * margins.offset[d:] * 2], axis=2)
    steps = int(np.clip(_TIME_CONSTANTS / decay(margins, F), *_SAMPLES))
    stride, total = 1 + steps // _STRIDES, np.zeros((len(plant.M), n))
    advance = np.linalg.matrix_power(_closed_loops(margins, F), stride)
    for _ in range(steps // stride):
        total += stride * np.abs(pushes).sum(2)
        pushes = advance @ pushes
    return np.asarray(total.max(0) + plant.remainder_floor / decay(margins, F))


def _core(margins: Margins, F: Array, outer: Polytope, depth: float, work: Work) -> Polytope | None:
    try:
        core = _cut_down(margins, outer, F, np.zeros((0, margins.d + 1)), depth, work)
        return core if core and contracts(margins, core, F) else None
    except QhullError, np.linalg.LinAlgError:
        return None


def small_core(margins: Margins, F: Array, outer: Polytope) -> Polytope | None:
    """Invariant under the same gain as `outer`, and little larger than the disturbance needs."""
    reach, widest, work = disturbed_reach(margins, F), outer.extent[: margins.n], Work(_CORE_WORK)
    boxes = _CORE_BOXES if reach.max() > _TINY_REACH * SMALLEST_TERMINAL else _CORE_BOXES[4:]
    reach = np.maximum(reach, _THINNEST * reach.max() * widest / widest.max())
    for growth, depth in boxes:
        if core := _core(margins, F, _box(margins, growth * reach), depth, work):
            # It may become a terminal set, tested at every step. A slightly larger box often needs far fewer faces.
            roomier = _core(margins, F, _box(margins, _ROOMIER * growth * reach), depth, work)
            return roomier if roomier and len(roomier.rows) < _FEWER_FACES * len(core.rows) else core
    return None


def nest_for(margins: Margins, given: InvariantSet) -> InvariantSet | None:
    """A grown copy of a core need not be invariant, since the limits and each plant's own rest do not grow with it.

    Then this is a small polytope about the core, with the same gain, that can be terminal in that copy's place.
    """

    def suits(terminal: InvariantSet | None) -> bool:
        return terminal is not None and offset_free_growth(margins, terminal.shape) < 1

    terminal = terminal_for(margins, given, least_step(margins))
    if terminal and terminal.shape is not given.shape and suits(terminal):
        return None
    n, work = margins.n, Work(_CORE_WORK)
    needed = np.maximum(given.core.extent[:n], np.abs(margins.offset_free[:, :n]).max(0, initial=0))
    for growth in _NEST_BOXES:
        box = growth * (needed + 2 * margins.plant.sensor)
        shape = largest_polytope(margins, given.F, box, False, _NEST_DEPTH, work)
        if shape and suits(terminal_for(margins, nest := replace(given, shape=shape), least_step(margins))):
            return nest
    return None


def core_within(margins: Margins, F: Array, holder: Polytope, depth: float) -> Polytope | None:
    """Invariant under F, and so far inside another polytope that samples tell when the state has entered that."""
    bound = holder.bound - _ENTRY_ERRORS * margins.epsilon(holder)
    room = bound - box_support(holder.rows[:, margins.n :], holder.setpoints)
    return (
        _core(margins, F, holder.within(bound - _ROOM_SLACK * room - _BOUND_SLACK * bound), depth, Work(_CORE_WORK))
        if (room > _LEAST_ROOM * bound).all()
        else None
    )
