"""Say what would lift a refusal. Nothing is offered that was not tried, with the very values that are given."""

import time
from collections.abc import Callable

import tomli_w

from rmpcgen.errors import RmpcgenError
from rmpcgen.pipeline.changes import Change, changed
from rmpcgen.records import Progress
from rmpcgen.spec import Spec

_OFFERED = 3
_SECONDS = 45  # after which no further trial starts
_CLOSE = 1.1  # a factor is sought to within this ratio of one that fails


def _toml(value: object) -> str:
    return " ".join(tomli_w.dumps({"v": value}).removeprefix("v = ").split()).replace("[ ", "[").replace(", ]", "]")


def _words(change: Change, factor: float) -> str:
    listed = " and ".join(f"{key} = {_toml(value)}" for key, value in change.keys(factor).items())
    return change.words.format(factor) or listed


def remedies(spec: Spec, changes: list[Change], attempt: Callable[[Spec], object], progress: Progress) -> str:
    """`attempt` raises for a spec that is still refused. Each change is tried in full, and then as slight as works."""
    deadline = time.monotonic() + _SECONDS

    def works(change: Change, factor: float) -> bool:
        try:
            attempt(changed(spec, change.keys(factor)))
        except RmpcgenError:
            return False
        return True

    def slightest(change: Change) -> float:
        good, bad = change.least, 1.0
        while good and bad > _CLOSE * good and time.monotonic() < deadline:
            middle = float(f"{(good * bad) ** 0.5:.3g}")
            good, bad = (middle, bad) if works(change, middle) else (good, middle)
        return good

    found: list[Change] = []
    tried, lines = 0, []
    while tried < len(changes) and len(found) < _OFFERED and time.monotonic() < deadline:
        progress("Looking for a remedy", tried, len(changes))
        change, tried = changes[tried], tried + 1
        # Changing several keys at once is no news where one of them is enough.
        implied = any(each.keys(each.least).keys() < change.keys(change.least).keys() for each in found if each.least)
        if not implied and works(change, change.least):
            found.append(change)
            lines.append(f"- {_words(change, slightest(change))}")
    if not found:
        keys = dict.fromkeys(key for change in changes[:tried] for key in change.keys(change.least))
        return f"No one change was found that helps. These keys were tried: {', '.join(keys)}."
    return "\n".join([f"It passes with {'any one of these changes' if found[1:] else 'this change'}:", *lines])
