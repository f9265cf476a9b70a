"""Training on the closed-loop cost of the job."""

import os
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rmpcgen.network import Dense, Gain, Linear, Network, Window
from rmpcgen.network.pytorch import apply_window
from rmpcgen.problem.lqr import middle_gains, resting_gain, settling_steps
from rmpcgen.records import Array, Progress, silent
from rmpcgen.teacher import Labels
from rmpcgen.teacher.coordinates import riccati_coordinates
from rmpcgen.training.descent import preconditioned_descent
from rmpcgen.training.guarded import Guarded
from rmpcgen.training.job import Cases, Proposer
from rmpcgen.training.linear import linear_law
from rmpcgen.training.model import Batch, Core, predict, random_core

_RUNS, _STEPS, _ROUNDS, _RATE, _H, _LIMIT, _WASTE, _MARGIN, _CORR, _TEACH = 192, 200, 6, 0.004, 48, 0.07, 0.003, 0.002, 0.0, None
_REF, _ANT = 0.0, False
V = os.environ.get("V")


class Trainer:
    def __init__(self, guarded: Guarded, effort: float, seed: int, progress: Progress) -> None:
        self.guarded, self.job, self.effort, self.rng = guarded, guarded.job, effort, np.random.default_rng(seed)
        job, problem = self.job, self.job.problem
        self.cases = guarded.certified(job.draw(16384, self.rng))
        self.judged = self.cases[:192]
        self.K = resting_gain(problem, [each.exact.F for each in job.guard.sets[: job.guard.terminal + 1]])
        self.bound = job.tensor(linear_law(problem, self.K).bound)
        self.whole = 3 * min(100, settling_steps(problem))
        g, n = job.guard, problem.n
        self.rows = job.tensor(np.delete(g.limit_rows, slice(n, n + problem.frame.nr), axis=1))
        self.low, self.high = job.tensor(g.limit_low), job.tensor(g.limit_high)
        self.room = torch.minimum((self.high - self.low) / 2, 2 * torch.minimum(self.high, -self.low).abs())

    def linear(self, K: Tensor) -> Proposer:
        return lambda given: (K @ given[:, : K.shape[-1], None])[..., 0].clamp(-self.bound, self.bound)

    def best_linear(self):
        job, cases = self.job, self.judged[:48]
        gains = [self.K, *middle_gains(job.problem), *job.guard.table.gains[[job.guard.widest]]]

        def scores(gains):
            K = job.tensor(np.array(gains)).repeat_interleave(len(cases), 0)
            many = cases[torch.arange(len(cases)).repeat(len(gains))]
            return self.guarded.log_costs(self.linear(K), many, self.whole).view(len(gains), -1).mean(1).numpy()

        best = gains[scores(gains).argmin()]
        for size in (0.4, 0.25, 0.15, 0.08):
            gains = [best, *(best * np.exp(size * self.rng.normal(size=best.shape)) for _ in range(11))]
            s = scores(gains)
            best = gains[(s - 0.003 * (np.arange(len(s)) == 0)).argmin()]
        return linear_law(job.problem, best), self.score(self.linear(job.tensor(best)))

    def score(self, propose):
        return float(self.guarded.log_costs(propose, self.judged, self.whole).mean())

    def features(self):
        job, problem = self.job, self.job.problem
        n, T = problem.n, riccati_coordinates(problem).T
        given = self.guarded.run(self.linear(job.tensor(self.K)), self.cases[:512], 30).given.flatten(0, 1).numpy()
        e = given[:, :n]
        far = np.quantile(np.linalg.norm(e @ T.T, axis=1), 0.99)
        closing = np.vstack([np.eye(n), self.K])
        rows = np.vstack([problem.moves.rows @ closing, problem.states.rows])
        from rmpcgen.problem.describe import resolved_limits
        limits = resolved_limits(problem)
        rooms = np.array([min(each.high - each.centre, each.centre - each.low) for each in limits])
        full = np.reshape([each.row for each in limits], (-1, n + problem.m))
        near = (rooms / np.linalg.norm(full @ closing @ np.linalg.inv(T), axis=1)).min(initial=np.inf)
        near = max(min(near, 0.1 * far), 3 * np.linalg.norm(np.abs(T) @ problem.sensor), 1e-4 * far)
        count = int(np.clip(np.round(np.log(far / near) / np.log(10)), 1, 3))
        parts = [T / (near * (far / near) ** (k / count)) for k in range(count)]
        parts += [np.diag(1 / np.maximum(1.1 * np.abs(e).max(0), 1e-3)), self.K / self.bound.numpy()[:, None]]
        on_aim = full @ job.aim_rest.numpy()
        spread = np.abs(given[:, n:] @ on_aim.T).max(0, initial=0)
        on_aim = (on_aim / (spread[:, None] + 1e-30))[spread > 0.05 * rooms]
        from scipy.linalg import block_diag
        W = block_diag(np.vstack(parts), on_aim)
        if V: print("near", near, "far", far, W.shape)
        return W.T.astype(np.float32), T / near

    def network(self, hidden, labels):
        job, problem = self.job, self.job.problem
        n = problem.n
        W, white = self.features()
        window, Wt, K0, white = Window(W.shape[1], n), job.tensor(W), job.tensor(self.K), job.tensor(riccati_coordinates(problem).T)
        Kscale = (K0 @ white.inverse()).norm(dim=1, keepdim=True) * 0.3

        def gain(core):
            return K0 + Kscale * core[-1] @ white

        def proposer(core):
            K = gain(core).T
            def propose(given):
                return (predict(core[:-1], *apply_window(window, given @ Wt)) * self.bound) + (given[:, :n] @ K).clamp(-self.bound, self.bound)
            return propose

        first = job.run(self.linear(K0), self.cases[:2048], 1).given[0]
        f, b = apply_window(window, first @ Wt)
        plain = [*random_core(hidden, Batch(f, b, torch.zeros(len(f), problem.m))), torch.zeros(problem.m, n)]
        z, u = job.tensor(np.pad(labels.z, ((0, 0), (0, len(W) - n)))), job.tensor(labels.u)
        def imitation(core):
            i = torch.randint(len(z), (256,))
            return ((proposer(core)(z[i]) - u[i]) / self.bound).abs().mean()
        taught = preconditioned_descent(plain, imitation, 400, 0.005, "", silent)
        plain = [*taught[:-2], *plain[-2:]]
        scores = [self.score(proposer(each)) for each in (taught, plain)]
        core = (taught, plain)[int(np.argmin(scores)) if _TEACH is None else 1 - _TEACH]
        if V: print("taught, plain", scores)
        H = min(_H, settling_steps(problem))

        from rmpcgen.training.refusal import Refusal
        refusal = Refusal(job, job.guard)

        def pool(core):
            cases = self.cases[torch.randint(len(self.cases), (384,))]
            runs = self.guarded.run(proposer(core), cases, self.whole)
            to_go = job.to_go(cases, runs.z[:-1])
            lively = (runs.given.flatten(0, 1) @ Wt)[:, :n].abs().amax(1).view(to_go.shape) > 0.4
            weights = lively / (lively.sum(0) + 1.0) ** 0.5 + 1e-9
            picked = torch.multinomial(weights.flatten(), 8192, True)
            t, r = picked // len(cases), picked % len(cases)
            return replace(cases[r], z=runs.z[t, r], load=runs.load[t, r])

        def loss(core):
            cases = self.cases[torch.randint(len(self.cases), (_RUNS // 2,))] + later[torch.randint(len(later), (_RUNS // 2,))]
            propose = proposer(core)
            runs = job.run(propose, cases, H)
            total = job.costs(cases, runs).log()
            if len(self.rows):
                values = torch.cat([runs.z[:-1], runs.u], 2) @ self.rows.T
                over = (torch.maximum(values - self.high, self.low - values) / self.room + _MARGIN).amax(2).relu()
                total = total + _LIMIT * (over.sum(0) * 3).log1p() / 3
            total = total + _WASTE * ((runs.wanted - runs.u) / self.bound).square().clamp(max=4).mean((0, 2))
            if _REF:
                z = runs.z[:-1] if _ANT else runs.z[:-1].detach()
                u = runs.u
                if not _ANT:
                    u = propose(runs.given.detach().flatten(0, 1)).unflatten(0, z.shape[:2])
                    u = u + (job.clip(z, u) - u).detach()
                to_go = job.to_go(cases, z).detach()
                share = to_go / to_go[0]
                alive = refusal.holds(z.detach(), 1.2).cummin(0).values
                total = total + _REF * ((5 * refusal(z, u, 0.99)).log1p() * share.clamp(max=1) ** 0.25 * alive).sum(0)
            if _CORR:
                t, r = (H * torch.rand(512) ** 1.5).long(), torch.randint(len(cases), (512,))
                given = runs.given.detach()[t, r]
                wanted = propose(given) + given[:, n:] @ job.aim_rest[n:].T
                z = runs.z.detach()[t, r]
                safe, ok = self.guarded.first_step(replace(cases[r], z=z), wanted)
                off = (job.clip(z, wanted).detach() - safe) / self.bound
                total = total + _CORR * H * ((off.abs() > 1e-4) * off.sign() * wanted / self.bound * ok[:, None]).mean()
            return total.mean()

        best, least, rate = core, min(scores), _RATE
        best = (taught, plain)[int(np.argmin(scores))]
        for turn in range(_ROUNDS):
            later = pool(core)
            core = preconditioned_descent(core, loss, round(_STEPS * self.effort), rate, "", silent)
            score = self.score(proposer(core))
            if V: print(turn, score, flush=True)
            if score < least:
                best, least, rate = core, score, 0.8 * rate
            elif score > least + 0.02:
                core, rate = best, rate / 2
            else:
                rate *= 0.6
        layers = [each.detach().clone() for each in best[:-1]]
        layers[-1] *= self.bound
        dense = [Dense(a[:-1].numpy(), a[-1].numpy(), a is not layers[-1]) for a in layers]
        ops = (Dense(W, np.zeros(0, np.float32), False), window, *dense, Gain(problem.m, 1))
        return Network(ops, linear_law(problem, gain(best).detach().numpy()), True), least
