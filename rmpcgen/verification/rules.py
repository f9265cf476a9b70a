"""The guard's rules, as a check on single calls of the compiled code. It works in doubles, from the stored constants.

Each call carries the controller's state before and after, so calls are judged one by one. Near a threshold either
branch is right.
"""

import numpy as np

from rmpcgen.network.integer import counts, integer_law
from rmpcgen.network.pytorch import evaluate
from rmpcgen.problem.interface import EPS
from rmpcgen.records import Array
from rmpcgen.runner.calls import Answer, Op
from rmpcgen.store.record import Code


class _Calls:
    """Calls in working units."""

    def __init__(self, code: Code, before: Array, after: Array) -> None:
        self.code, self.guard, self.before, self.after = code, code.guard, before, after
        self.io = io = code.guard.interface
        self.nx, self.nz, self.unit = code.problem.frame.nx, io.nz, io.arithmetic.unit
        self.relative = 4 * (io.nz + len(io.u_low) + 4) * EPS  # generous, for any one computed quantity
        held = io.arithmetic.unit if code.fixed else 1
        self.old, self.new = (
            {key: each["state"][key] * np.float64(held) for key in each.dtype["state"].names or ()}
            for each in (before, after)
        )
        if self.guard.noisy:
            self.old["known"], self.new["known"] = before["state"]["known"], after["state"]["known"]
        self.status, self.u = after["code"], after["u"] / io.unit[io.nz :]

    def taken(self, values: Array, unit: Array) -> Array:
        values = np.nan_to_num(values[:, : len(unit)].astype(float))
        return counts(values, unit * self.unit) * self.unit if self.code.fixed else values

    def close(self, found: Array, wanted: Array, slack: Array | float = 0) -> Array:
        within = np.abs(found - wanted) <= slack + 4 * EPS * np.abs(wanted) + 2 * self.unit
        return np.asarray(within.reshape(len(found), -1).all(1))

    def clip(self, u: Array) -> Array:
        io, previous = self.io, self.old["previous"]
        return np.asarray(
            (u.clip(previous + io.du_low, previous + io.du_high) if len(io.du_low) else u).clip(io.u_low, io.u_high)
        )


class _Steps(_Calls):
    def __init__(self, code: Code, before: Array, after: Array) -> None:
        super().__init__(code, before, after)
        io = self.io
        x = self.taken(before["x"], io.unit[: self.nx]).clip(io.z_low[: self.nx], io.z_high[: self.nx])
        self.measured, self.finite = np.hstack([x, self.old["previous"]]), np.isfinite(before["x"][:, : self.nx]).all(1)
        self.rest = io.origin + self.new["v"] @ io.shift.T
        self.blur = self._blur(self.new["v"])
        self.z = self._centred(self.new["v"])
        self.t, self.dt = self._values(self.z, self.blur[:, : self.nz])

    def _blur(self, v: Array) -> Array:
        """What the centring may round away, for each entry of y."""
        size = np.abs(self.io.origin) + np.abs(v) @ np.abs(self.io.shift).T
        return np.asarray(self.relative * size / self.io.scale + 2 * self.unit)

    def _centred(self, v: Array) -> Array:
        return np.asarray(
            (self.measured - (self.io.origin + v @ self.io.shift.T)[:, : self.nz]) / self.io.scale[: self.nz]
        )

    def _values(self, z: Array, blur: Array) -> tuple[Array, Array]:
        L = self.guard.table.L
        t = self.guard.table.values(z)
        return t, (self.relative * np.abs(z) + blur) @ np.linalg.norm(L, axis=1).T + 4 * self.nz * self.unit

    def _proposal(self) -> tuple[Array, Array, Array, Array]:
        """The clipped move on offer, its error, whether there is one, and whether the status suits keeping it."""
        io, by_caller, u_unit = self.io, self.before["code"] == Op.GUARD, self.io.unit[self.nz :]
        if self.code.fixed:
            given = np.rint(np.hstack([self.measured, io.r0 + self.new["v"]]) / self.unit).astype(np.int64)
            net, error = integer_law(self.code.integer, io, given) * self.unit, np.zeros_like(self.u)
        else:
            net, error = evaluate(self.code.network, io, np.hstack([self.measured, io.r0 + self.new["v"]]))
        raw = self.taken(self.before["u"], u_unit)
        offered = np.where(by_caller, np.isfinite(self.before["u"]).all(1), bool(self.code.network.operations))
        u = np.where(by_caller[:, None], self.clip(raw), net)
        rounded = 4 * EPS * (np.abs(self.old["previous"]) + np.abs(u)) + self.unit if len(io.du_low) else 0
        # A caller's move that had to be clipped counts as replaced. At a rate limit, rounding decides that.
        same = self.close(u, raw, rounded)
        inside = (self.clip(raw + 2 * rounded) > u) & (self.clip(raw - 2 * rounded) < u)
        may_clip = by_caller & (~inside.all(1) if len(io.du_low) else (u != raw).any(1))
        said = np.where(self.status == Answer.OK, same | ~by_caller, may_clip & (self.status == Answer.FALLBACK))
        return u, np.where(by_caller[:, None], 0, error) + rounded, offered, said

    def _passes(self, u: Array, error: Array, budget: Array, usable: Array, strict: Array, sign: int) -> Array:
        """In which ellipsoids the move passes the guard's test: surely for a `sign` of 1, and possibly for -1."""
        guard, nz, scale = self.guard, self.nz, self.io.scale[self.nz :]
        y = np.hstack([self.z, (u - self.rest[:, nz:]) / scale])
        dy = self.blur + self.relative * np.abs(y) + np.pad(error / scale, ((0, 0), (nz, 0)))
        room = budget[:, None].clip(guard.core, guard.table.size)
        room = room - guard.delta - (np.abs(y) @ guard.spread)[:, None]
        binding = strict[:, None] | (np.arange(len(guard.rows)) < guard.hard_rows)
        fits, holds = usable.copy(), np.ones(len(y), bool)
        for AB in guard.AB:
            z, dz = y @ AB.T, dy @ np.abs(AB).T + self.unit
            t, dt = self._values(z, dz)
            fits &= t + sign * dt <= room
            value, slack = z @ guard.rows.T, sign * (dz @ np.abs(guard.rows).T + self.unit)
            holds &= (~binding | (guard.row_low <= value - slack) & (value + slack <= guard.row_high)).all(1)
        if len(guard.move_low):
            low, high = y[:, nz:] - sign * dy[:, nz:], y[:, nz:] + sign * dy[:, nz:]
            holds &= ~strict | ((guard.move_low <= low) & (high <= guard.move_high)).all(1)
        return np.asarray(holds[:, None] & fits)

    def _budget(self, W: Array, dW: Array) -> tuple[Array, Array]:
        """The least and the most that the budget may be at the start of this step."""
        old, (low, high) = self.old["budget"], (W * (1 - 1e-4) - dW, W + dW)
        slack = self.guard.slack[0]
        kept, reset = (high < old) & (old < slack * low), (old < low) | (old > slack * high)
        least = np.select([old < 0, kept, reset], [low, old, slack * low], low)
        return least, np.select([old < 0, kept], [high, old], slack * high)

    def _within(self, v: Array, radii: Array, sign: int) -> Array:
        """Whether the state about v is within one of the first ellipsoids' radii: surely for 1, possibly for -1."""
        t, dt = self._values(self._centred(v), self._blur(v)[:, : self.nz])
        return np.asarray(((t + sign * dt)[:, : len(radii)] <= radii).any(1))

    def _setpoint(self) -> Array:
        """From a certified state, v moves toward its goal where there is room, or with the integrator into a core."""
        io, steering, old, new, table = self.io, self.guard.steering, self.old, self.new, self.guard.table
        assert steering
        v, room, core = new["v"], np.sqrt(steering.room_squared), self.guard.core[: table.hard]
        goal = (old["r"] + old["integral"]).clip(io.v_low, io.v_high)
        error = old["r"] - goal - self._centred(goal) @ steering.output.T
        wound = (old["integral"] + steering.integral_gain * error).clip(-steering.headroom, steering.headroom)
        shifted = (old["r"] + wound).clip(io.v_low, io.v_high)
        slack = self.relative * (np.abs(old["r"]) + steering.headroom + np.abs(error))
        slack += self.blur[:, : self.nz] @ np.abs(steering.output).T
        integrated = (
            self.close(new["integral"], wound, slack) & self.close(v, shifted, slack) & self._within(v, core, -1)
        )

        toward = self.close(v, v.clip(np.minimum(old["v"], goal), np.maximum(old["v"], goal))) | (old["budget"] == 0)
        steered = (v == old["v"]).all(1) | (self._within(v, room, -1) & toward) | ~self._within(old["v"], table.size, 1)
        steered &= (new["integral"] == old["integral"]).all(1)
        must_integrate = steering.headroom.any() & self._within(shifted, 0.99 * core, 1)
        steered &= ~self._within(goal, room, 1) | (self.close(v, goal) & ~must_integrate)
        return np.asarray(((io.v_low <= v) & (v <= io.v_high) & (new["r"] == old["r"])).all(1) & (integrated | steered))

    def _is_gain(self, k: int) -> Array:
        F, scale = self.guard.table.F[k], self.io.scale[self.nz :]
        slack = (self.blur[:, : self.nz] + self.relative * np.abs(self.z)) @ np.abs(F).T + self.blur[:, self.nz :]
        return self.close(self.u, self.clip(self.rest[:, self.nz :] + self.z @ F.T * scale), slack * scale)

    def _recalled(self) -> tuple[Array, Array]:
        """The values, lowered to the remembered bound where that stands, and where they are clear of the thresholds."""
        guard, t, dt, size = self.guard, self.t, self.dt, self.guard.table.size
        exact = torn = np.zeros(t.shape, bool)
        if self.guard.noisy:
            bound, about_same = self.old["bound"][:, None], (self.new["v"] == self.old["v"]).all(1, keepdims=True)
            known = (self.old["known"][:, None] == np.arange(len(size))) & about_same
            stands, torn = known & (t <= bound + guard.blur), known & (np.abs(t - bound - guard.blur) <= dt + 1e-4 * t)
            exact = stands & (t - dt > bound) & ((bound == guard.core) | (bound == size))
            t = np.where(stands, np.minimum(t, bound), t)
        near = (np.abs(t - size) <= dt) | (np.abs(t - guard.core) <= dt)
        return t, self.finite & ~(torn | near & ~exact).any(1)

    def _remembers(self, among: Array, low: Array, high: Array) -> Array:
        """Whether the new bound is for one of these ellipsoids, and lies between two values, clamped to its radii."""
        if not self.guard.noisy:
            return np.asarray(among.any(1))
        least, most = (each[:, None].clip(self.guard.core, self.guard.table.size) for each in (low, high))
        known, bound = self.new["known"][:, None] == np.arange(among.shape[1]), self.new["bound"][:, None]
        return np.asarray((among & known & (least <= bound) & (bound <= most)).any(1))

    def _decision(self) -> tuple[Array, Array]:
        """Whether move, status and budget are those of a branch that the guard may take, and where that is clear."""
        guard, table, dt, status = self.guard, self.guard.table, self.dt, self.status
        t, clear = self._recalled()
        holds, hard = t <= table.size, np.arange(len(table)) < table.hard
        strict = np.any(holds & hard, axis=1)
        usable = hard | ~strict[:, None]
        cores = usable & (t <= guard.core)
        in_core, inside = np.any(cores, axis=1), np.any(holds, axis=1)
        among = np.where(in_core[:, None], cores, usable & holds)
        W, dW = np.where(among, t, 1e30).min(1), (dt * among).max(1)
        least = among & (t - dt <= (W + dW)[:, None])
        gains = np.column_stack([self._is_gain(k) for k in range(len(table))])
        lowest, highest = self._budget(W, dW)
        lowest = lowest * np.where(least, guard.pace, 1).min(1) * (1 - 2 * EPS) - self.unit
        highest = highest * np.where(least, guard.pace, 0).max(1) * (1 + 2 * EPS) + self.unit

        offer, error, offered, said = self._proposal()
        budget, replaced = self.new["budget"], np.where(strict, Answer.FALLBACK, Answer.SOFTENED)
        paced = (lowest <= budget) & (budget <= highest)
        cap = budget * ~in_core
        accepted = paced & offered & self._remembers(self._passes(offer, error, cap, usable, strict, -1), cap, cap)
        accepted &= self.close(self.u, offer, error + self.blur[:, self.nz :] * self.io.scale[self.nz :])
        accepted &= np.where(strict, said, status == Answer.SOFTENED)
        refused = ~(offered & self._passes(offer, error, lowest * ~in_core, usable, strict, 1).any(1))
        refused &= self._remembers(least & gains, guard.rate * (W * (1 - 1e-4) - dW), guard.rate * (W + dW))
        refused &= status == replaced
        refused &= np.where(budget < 0, lowest <= 1.126 * (W + dW), paced & (budget >= 1.124 * (W - dW)))
        outside = (status == Answer.OUTSIDE) & gains.any(1) & (budget == 0)
        return np.where(inside, accepted | refused, outside), clear

    def judge(self) -> tuple[dict[str, Array], Array]:
        """Whether each rule holds for each call, and which calls lie clear of every threshold."""
        frame, u = self.code.problem.frame, self.after["u"].astype(float)
        change = (self.u - self.old["previous"]) * self.io.unit[self.nz :] if frame.remembers else 0 * u
        coasted = self.close(self.u, self.clip(self.io.origin[self.nz :] + 0 * u)) & (self.status == Answer.BAD_INPUT)
        coasted &= (self.new["integral"] == self.old["integral"]).all(1)
        right, clear = self._decision()
        rules = {
            "u is inside the hard input limits": ((frame.u_min <= u) & (u <= frame.u_max)).all(1),
            "u is inside the rate limits": ((frame.du_min <= change) & (change <= frame.du_max)).all(1),
            "BAD_INPUT means that x is not finite": np.where(self.finite, self.status < Answer.BAD_INPUT, coasted),
            "the move is remembered": self.close(self.new["previous"], self.u[:, : self.nz - self.nx]),
            "a safe move is kept, any other is replaced, and the budget falls": ~clear | right,
        }
        if self.guard.noisy:
            rules["no bound outlasts an uncertified step"] = (self.status < Answer.OUTSIDE) | (self.new["known"] < 0)
        if self.guard.steering:
            rules["the applied setpoint follows safely"] = ~self.finite | self._setpoint()
        return rules, clear


def _settings(calls: _Calls) -> dict[str, Array]:
    """The rules of init, set_input and set_reference."""
    io, old, new, op, steering = calls.io, calls.old, calls.new, calls.before["code"], calls.guard.steering
    width = calls.nz - calls.nx
    given = calls.taken(calls.before["u"], io.unit[calls.nz :]).clip(io.u_low, io.u_high)[:, :width]
    kept = np.where(np.isfinite(calls.before["u"]).all(1, keepdims=True), given, old["previous"])
    cleared = ~np.column_stack([new[key] for key in ("budget", "r", "v", "integral")]).any(1)
    rules = {
        "init starts at the operating point": (op != Op.INIT)
        | (cleared & (new["previous"] == io.origin[calls.nz :][:width]).all(1)),
        "set_input takes a finite input, clamped": (op != Op.SET_INPUT) | calls.close(new["previous"], kept),
    }
    if calls.guard.noisy:
        changed = (new["previous"] != old["previous"]).any(1) if width else np.isfinite(calls.before["u"]).all(1)
        stale = (op == Op.INIT) | (op == Op.SET_INPUT) & changed
        rules["no bound outlasts a new start or another input"] = ~stale | (new["known"] < 0)
    if steering:
        finite = np.isfinite(calls.before["x"][:, : len(io.r0)]).all(1)
        wanted = calls.taken(calls.before["x"], io.r_unit) - io.r0
        r = wanted.clip(steering.r_low, steering.r_high)
        said = np.where(finite, np.where((r == wanted).all(1), Answer.OK, Answer.OUTSIDE), Answer.BAD_INPUT)
        right = calls.close(new["r"], np.where(finite[:, None], r, old["r"])) & (calls.status == said)
        rules["set_reference takes a finite setpoint, clamped"] = (op != Op.SET_REFERENCE) | right
    return rules


def _judged(code: Code, before: Array, after: Array) -> tuple[dict[str, Array], int]:
    """Whether each rule holds for each call, and how many steps were clear of all thresholds."""
    steps = np.isin(before["code"], [Op.STEP, Op.GUARD])
    with np.errstate(all="ignore"):
        rules = _settings(_Calls(code, before, after))
        on_steps, clear = _Steps(code, before[steps], after[steps]).judge()
    for rule, held in on_steps.items():
        rules[rule] = np.ones(len(before), bool)
        rules[rule][steps] = held
    return rules, int(clear.sum())


def follows_rules(code: Code, before: Array, after: Array) -> Array:
    return np.asarray(np.all(list(_judged(code, before, after)[0].values()), axis=0))


def broken_rules(code: Code, before: Array, after: Array) -> tuple[list[tuple[str, Array]], int]:
    """Each rule that is broken, with the first call that breaks it, and how many steps were clear of all thresholds."""
    rules, clear = _judged(code, before, after)
    return [(rule, before[held.argmin()]) for rule, held in rules.items() if not held.all()], clear
