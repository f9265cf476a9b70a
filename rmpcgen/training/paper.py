"""Algorithm 1 for the paper's own network: the state in, the move out, and ReLU layers between."""

from collections.abc import Sequence

from rmpcgen.training.descent import imitation_loss, momentum_descent, preconditioned_descent
from rmpcgen.training.model import Mlp, plain_encoding, random_mlp, widths
from rmpcgen.training.recipes import Recipe, TrainingTask
from rmpcgen.training.ridge import fit_last_layer

_MOMENTUM_RATE = 0.3  # alpha of Eq. 23, for states and moves of order one
_ROUND = 1000  # steps of Eq. 23 between two tests
_ROUNDS = 24
_FULL_RATE_ROUNDS = 8  # these have dropout. After them the rate falls in a line to zero
_RIDGE_EVERY = 8  # rounds
_SOAP_STEPS = 5000
_SOAP_RATE, _SOAP_WIDTH = 0.005, 80  # the rate, and the widest layer that bears it
_WIDTHS = 16, 32, 64  # of the outer layers, on each rung of the ladder. A wider one fits better, and takes more cycles


class Paper(Recipe):
    """Stage 1 follows Eq. 23, with dropout. Stage 2 takes SOAP's steps, or Eq. 23's if the spec asks for them."""

    def __init__(self, task: TrainingTask) -> None:
        super().__init__(task, plain_encoding(task.training, task.device))

    def ladder(self) -> list[list[int]]:
        return [[width, 2 * width, width] for width in _WIDTHS]

    def start(self, hidden: Sequence[int]) -> Mlp:
        """Every kink goes through z = 0, so the network starts with f(c z) = c f(z) for each c > 0.

        Wherever no limit binds the teacher does the same: if (gamma, Q, Y) solves Eq. 11 at z, c^2 times it does at
        c z, with the same gain. So the law bends along rays from the origin, and descent need only turn the kinks.
        The biases stay free, and move kinks out to where a limit binds.
        """
        return random_mlp(hidden, self.batch, self.batch.origin)

    def _momentum_round(self, mlp: Mlp, share: float, dropout: float) -> Mlp:
        given = self.task.settings
        rate = share * (given.learning_rate or _MOMENTUM_RATE)
        return momentum_descent(
            mlp, self.batch, self.steps(_ROUND), rate, given.momentum, given.batch, self.penalty, dropout
        )

    def warm_up(self, mlp: Mlp) -> Mlp:
        return self._momentum_round(fit_last_layer(mlp, self.batch)[0], 1, self.task.settings.dropout)

    def _by_momentum(self, mlp: Mlp) -> Mlp:
        """Eq. 23, until mu is reached or the rounds are spent. The best round on the validation set is kept."""
        best, least = mlp, self.miss(mlp, self.task.validation)
        for turn in range(_ROUNDS):
            self.task.progress(f"Training {widths(mlp)}", turn, _ROUNDS)
            if least <= 1 and self.miss(best, self.labels) <= 1:
                break
            share = min(1, (_ROUNDS - turn) / (_ROUNDS - _FULL_RATE_ROUNDS))
            mlp = self._momentum_round(mlp, share, self.task.settings.dropout * (turn < _FULL_RATE_ROUNDS))
            for trial in [mlp] if (turn + 1) % _RIDGE_EVERY else [mlp, fit_last_layer(mlp, self.batch)[0]]:
                if (miss := self.miss(trial, self.task.validation)) < least:
                    best, least = trial, miss
        self.task.progress(f"Training {widths(mlp)}", _ROUNDS, _ROUNDS)
        return best

    def _by_soap(self, mlp: Mlp) -> Mlp:
        """A step changes each weight by about the rate, and a unit sums many such changes: wide layers take less."""
        rate = _SOAP_RATE * min(1, _SOAP_WIDTH / max(widths(mlp)))
        loss, stage = imitation_loss(self.batch, self.tolerance, self.penalty), f"Training {widths(mlp)}"
        return preconditioned_descent(mlp, loss, self.steps(_SOAP_STEPS), rate, stage, self.task.progress)

    def improve(self, mlp: Mlp) -> Mlp:
        return self._by_momentum(mlp) if self.task.settings.descent == "momentum" else self._by_soap(mlp)

    def retry(self, mlp: Mlp) -> Mlp:
        """Lines 9 to 16 of Algorithm 1: stage 2 is repeated until the public test passes."""
        return mlp if self.miss(mlp, self.task.public) <= 1 else self.improve(mlp)
