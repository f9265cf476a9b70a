"""The middle plant's modes: each that does not decay by itself must be moved by an input, and seen by the cost."""

import numpy as np
from scipy.linalg import block_diag

from rmpcgen.errors import CheckError, InputError
from rmpcgen.problem.lqr import lqr, unobserved
from rmpcgen.records import Array

_DECAYS = 1 - 1e-9  # a mode decays if its eigenvalue's magnitude is under this
_TAKES_PART = 0.05  # of a mode's largest entry: a state with less is not named


def unseen_mode(A: Array, Q: Array) -> Array | None:
    """The magnitudes of an eigenvector of A that does not decay and never costs anything under Q."""
    basis = unobserved(A[None], Q)
    values, vectors = np.linalg.eig(basis.T @ A @ basis)
    if np.abs(values).max(initial=0) < _DECAYS:
        return None
    return np.asarray(np.abs(basis @ vectors[:, np.abs(values).argmax()]))


def named_states(mode: Array, states: tuple[str, ...]) -> str:
    return ", ".join(name for name, part in zip(states, mode, strict=True) if part > _TAKES_PART * mode.max())


def _require_stabilisable(A: Array, B: Array, states: tuple[str, ...]) -> None:
    try:
        lqr(A, B, np.eye(sum(B.shape)))
    except np.linalg.LinAlgError as error:
        # By the Popov-Belevitch-Hautus test, it is the mode whose left eigenvector B reaches least.
        values = np.linalg.eigvals(A)
        lasting = values[np.abs(values) >= min(1 - 1e-6, np.abs(values).max())]
        pencils = [np.linalg.svd(np.hstack([A - value * np.eye(len(A)), B])) for value in lasting]
        mode = np.abs(min(pencils, key=lambda pencil: pencil.S[-1]).U[:, -1])
        named = named_states(mode, states)
        raise CheckError(
            f"The plant is not stabilisable: a mode in {named} does not decay by itself, and plant.B cannot move it."
        ) from error


def _require_detectable(A: Array, Q: Array, states: tuple[str, ...]) -> None:
    """Weigh the largest state of each unseen mode until none is left. So the weights that are asked for suffice."""
    wanted: list[int] = []
    while (mode := unseen_mode(A, Q)) is not None and len(wanted) < len(A):
        wanted.append(int(mode.argmax()))
        Q = Q + np.trace(Q) * np.diag(np.arange(len(A)) == wanted[-1])
    if wanted:
        named = " and ".join(f"{states[i]} (state {i})" for i in sorted(wanted))
        raise InputError(f"cost.Q puts no weight on {named}, which does not decay by itself: give it a weight.")


def typical_move(
    A: Array, B: Array, Q: Array, R: Array, states: tuple[str, ...], inputs: tuple[str, ...]
) -> tuple[Array, int]:
    """The size of input that the region calls for: LQR's move, or the one that crosses the region in a step.

    Also the samples in which that LQR settles. The matrices are those of the middle plant, with the states in units of
    the region.
    """
    if not B.any(0).all():
        j = B.any(0).argmin()
        raise CheckError(f"The input {inputs[j]} does not move the middle plant: column {j} of plant.B is zero there.")
    crossing = 1 / np.abs(B).max(0)
    B, R = B * crossing, R * np.outer(crossing, crossing)
    _require_stabilisable(A, B, states)
    _require_detectable(A, Q, states)
    try:
        K = lqr(A, B, block_diag(Q, R))[1]
    except np.linalg.LinAlgError as error:
        raise InputError(
            "cost.Q is so light beside cost.R that the best loop takes over 1e8 samples to settle, or never does."
        ) from error
    slowest = np.abs(np.linalg.eigvals(A + B @ K)).max()
    return crossing * np.maximum(1, np.abs(K).sum(1)), int(max(5 / (1 - slowest), 30))
