"""What the target can afford: the spec's [budget], and by default a share of the sample time."""

from dataclasses import replace

from rmpcgen.errors import CheckError
from rmpcgen.pipeline.delivery import Delivery, compiled, make_code
from rmpcgen.pipeline.release import footprint_on
from rmpcgen.store.record import Controller
from rmpcgen.training.learn import Learned
from rmpcgen.verification.budget import Footprint, check_budget, is_slow
from rmpcgen.verification.verdict import insist

_LEAST_WIDTH = 4  # the default share of a sample never narrows a layer below this


class Allowance:
    """`draft` is the controller with no network, and with the table that leaves room for one."""

    def __init__(self, drafts: list[Controller], delivery: Delivery) -> None:
        """The first of the `drafts` that is inside the budget is taken."""
        self.draft, self.delivery, self.keeps_time = drafts[0], delivery, False
        spec, goal, target = self.draft.source.spec, self.draft.goal, delivery.target
        is_timed = bool(spec.plant.dt and target.runs == "emulated" and (spec.budget.clock or target.clock))
        # What the spec asks for comes before the default.
        may_narrow = is_timed and spec.network.hidden is None and not (goal and goal.required)
        if not (spec.budget.is_stated or may_narrow):
            return
        self.draft = next((each for each in drafts[:-1] if self._is_inside(each)), drafts[-1])
        alone = self._footprint(self.draft)
        insist([replace(each, detail=f"with no network, {each.detail}") for each in check_budget(alone, spec.budget)])
        # Where the guard alone is too slow, a narrower network would only add poor control to that.
        self.keeps_time = may_narrow and not is_slow(alone, spec.budget)

    def _footprint(self, controller: Controller) -> Footprint:
        with compiled(make_code(controller, self.delivery), self.delivery.target) as (host, scratch):
            return footprint_on(self.delivery.target, host, scratch, controller.budget)

    def _is_inside(self, controller: Controller) -> bool:
        keeps_time = self.keeps_time and max(controller.network.hidden, default=0) > _LEAST_WIDTH
        if not (controller.budget.is_stated or keeps_time):
            return True
        try:
            footprint = self._footprint(controller)
        except CheckError:  # it does not link for so small a target
            return False
        is_missed = any(each.failed for each in check_budget(footprint, controller.budget))
        return not (is_missed or (keeps_time and is_slow(footprint, controller.budget)))

    def fits(self, learned: Learned) -> bool:
        return self._is_inside(replace(self.draft, **vars(learned)))
