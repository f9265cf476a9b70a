"""Algorithm 1 for the paper's own network: the state in, the move out, and ReLU layers between."""

from collections.abc import Sequence

from rmpcgen.training.descent import imitation_loss, momentum_descent, preconditioned_descent
from rmpcgen.training.model import Core, plain_encoding, random_core, widths
from rmpcgen.training.recipes import Course, Recipe
from rmpcgen.training.ridge import fit_last_layer

_MOMENTUM_RATE = 0.3  # alpha of Eq. 23, for states and moves of order one
_ROUND = 1000  # steps of Eq. 23 between two tests
_ROUNDS = 24
_FULL_RATE_ROUNDS = 8  # these have dropout. After them the rate falls in a line to zero
_RIDGE_EVERY = 8  # rounds
_SOAP_STEPS = 5000
_SOAP_RATE, _SOAP_WIDTH = 0.005, 80  # the rate, and the widest layer that bears it


class Paper(Recipe):
    """Stage 1 follows Eq. 23, with dropout. Stage 2 takes SOAP's steps, or Eq. 23's if the spec asks for them."""

    def __init__(self, course: Course) -> None:
        super().__init__(course, plain_encoding(course.training, course.device))

    def ladder(self) -> list[list[int]]:
        return [[width, 2 * width, width] for width in (16, 32, 64)]

    def start(self, hidden: Sequence[int]) -> Core:
        """Every kink goes through z = 0, so the network starts with f(c z) = c f(z) for each c > 0.

        Wherever no limit binds the teacher does the same: if (gamma, Q, Y) solves Eq. 11 at z, c^2 times it does at
        c z, with the same gain. So the law bends along rays from the origin, and descent need only turn the kinks.
        The biases stay free, and move kinks out to where a limit binds.
        """
        return random_core(hidden, self.batch, self.batch.origin)

    def _momentum_round(self, core: Core, share: float, dropout: float) -> Core:
        given = self.course.settings
        rate = share * (given.learning_rate or _MOMENTUM_RATE)
        return momentum_descent(
            core, self.batch, self.steps(_ROUND), rate, given.momentum, given.batch, self.penalty, dropout
        )

    def warm_up(self, core: Core) -> Core:
        return self._momentum_round(fit_last_layer(core, self.batch)[0], 1, self.course.settings.dropout)

    def _by_momentum(self, core: Core) -> Core:
        """Eq. 23, until mu is reached or the rounds are spent. The best round on the validation set is kept."""
        best, least = core, self.miss(core, self.course.validation)
        for turn in range(_ROUNDS):
            self.course.progress(f"Training {widths(core)}", turn, _ROUNDS)
            if least <= 1 and self.miss(best, self.labels) <= 1:
                break
            share = min(1, (_ROUNDS - turn) / (_ROUNDS - _FULL_RATE_ROUNDS))
            core = self._momentum_round(core, share, self.course.settings.dropout * (turn < _FULL_RATE_ROUNDS))
            for trial in [core] if (turn + 1) % _RIDGE_EVERY else [core, fit_last_layer(core, self.batch)[0]]:
                if (miss := self.miss(trial, self.course.validation)) < least:
                    best, least = trial, miss
        self.course.progress(f"Training {widths(core)}", _ROUNDS, _ROUNDS)
        return best

    def _by_soap(self, core: Core) -> Core:
        """A step changes each weight by about the rate, and a unit sums many such changes: wide layers take less."""
        rate = _SOAP_RATE * min(1, _SOAP_WIDTH / max(widths(core)))
        loss, stage = imitation_loss(self.batch, self.tolerance, self.penalty), f"Training {widths(core)}"
        return preconditioned_descent(core, loss, self.steps(_SOAP_STEPS), rate, stage, self.course.progress)

    def improve(self, core: Core) -> Core:
        return self._by_momentum(core) if self.course.settings.descent == "momentum" else self._by_soap(core)

    def retry(self, core: Core) -> Core:
        """Lines 9 to 16 of Algorithm 1: stage 2 is repeated until the public test passes."""
        return core if self.miss(core, self.course.public) <= 1 else self.improve(core)
