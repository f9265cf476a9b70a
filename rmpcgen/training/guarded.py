"""The job behind the compiled guard, which is where a proposer is judged."""

import numpy as np
import torch
from torch import Tensor

from rmpcgen.runner.calls import Answer, Machine
from rmpcgen.training.job import Cases, Runs, Job, Proposer
from rmpcgen.verification.loop import Compiled

_LOOK = 40  # samples between looks at whether the runs have settled
_SETTLED = 1e-4  # of the cost so far, that may be left
_LONGEST = 800


class Guarded:
    """`machine` runs the guard for the job's table. Its own proposer is never called."""

    def __init__(self, job: Job, machine: Machine) -> None:
        self.job, self.machine, self.frame = job, machine, job.problem.frame
        self._wanted = np.zeros((0, job.problem.m))

    def _policy(self, cases: Cases) -> Compiled:
        policy = Compiled(self.machine, cases.z.double().cpu().numpy(), lambda _: self.frame.physical_u(self._wanted))
        if tracking := self.frame.tracking:
            scale = self.job.guard.interface.aim.scale[: self.frame.nr]
            policy.set_reference(tracking.r0 + cases.goal.double().cpu().numpy() * scale)
        return policy

    def _step(self, policy: Compiled, seen: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        self._wanted, policy.log = wanted.detach().double().cpu().numpy(), []
        u, status = policy(seen.detach().double().cpu().numpy())
        return self.job.tensor(u), torch.tensor(status <= Answer.SOFTENED, device=seen.device)

    def first_step(self, cases: Cases, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """What the guard makes of these inputs, and whether each start is certified."""
        return self._step(self._policy(cases), cases.z, wanted)

    def certified(self, cases: Cases) -> Cases:
        return cases[self.first_step(cases, torch.full((len(cases), self.frame.nu), torch.nan))[1]]

    def run(self, propose: Proposer, cases: Cases, steps: int) -> Runs:
        """Every call meets the same noise and the same changes of plant."""
        policy = self._policy(cases)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return self.job.run(propose, cases, steps, lambda seen, wanted: self._step(policy, seen, wanted)[0])

    def log_costs(self, propose: Proposer, cases: Cases, steps: int) -> Tensor:
        return self.job.costs(cases, self.run(propose, cases, steps)).log()
