"""Golden vectors for the self-test on a board."""

import numpy as np

from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.verification.loop import Compiled
from rmpcgen.verification.network import expected_net
from rmpcgen.verification.states import certified_states

_CASES = 24


def golden_vectors(host: Machine) -> Array:
    """Rows of NAME_net's input and move, the move of a first step from there, their tolerance, and the step's status.

    The network's moves come from the reference model, and the step's from the cross-checked host build.

    States near one of the guard's thresholds are left out, because another compiler may take the other branch there.
    """
    code, rng = host.code, np.random.default_rng(2)
    frame = code.problem.frame
    z = certified_states(code.problem, code.guard.table, 8 * _CASES, rng)
    z[1::4] *= 0.1
    given = frame.net_input(z).astype(np.float32).astype(float)
    z, scale = frame.scaled_z(given[:, : frame.nz]), frame.scale[frame.nx :]
    nearby = [z, *(z * (1 + 1e-4 * rng.choice([-1, 1], z.shape)) for _ in range(8))]
    moves, statuses = (np.array(each) for each in zip(*(Compiled(host, each)(each) for each in nearby), strict=True))
    spread = np.ptp(moves, axis=0)
    keep = np.argsort((np.ptp(statuses, axis=0) > 0) | (spread.max(1) > 2e-3), kind="stable")[:_CASES]
    net, tolerance = expected_net(code, given[keep])
    tolerance = 0 * tolerance if code.fixed else 2 * tolerance + 0.2 * spread[keep] * scale
    return np.column_stack([given[keep], net, frame.physical_u(moves[0, keep]), tolerance, statuses[0, keep]])
