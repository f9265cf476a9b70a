"""The fields of NAME_state. The header, NAME_init and the runner's view of the struct all follow from this list."""

from dataclasses import dataclass
from enum import IntEnum

from rmpcgen.store.record import Code


class Phase(IntEnum):
    """What the observer's next sample follows."""

    FIRST_SAMPLE = 0
    RUNNING = 1
    LOST = 2


class Reading(IntEnum):
    """What became of the measured parameters' reading."""

    NO_READING = 0
    GOOD_READING = 1
    WILD_READING = 2


@dataclass(frozen=True)
class Field:
    name: str
    ctype: str
    count: int  # zero for a single value
    meaning: str
    first: str = "0"  # what NAME_init gives entry i


def state_fields(code: Code) -> list[Field]:
    """Every entry is 32 bits wide, so the struct is laid out alike on every target."""
    frame, estimator, real = code.problem.frame, code.problem.estimator, "int32_t" if code.fixed else "float"
    u0, whose = "AT(ORIGIN[NZ + i])", "the guard's last move" if estimator else "the input that was applied last"
    fields = [
        Field("sure", "int32_t", 0, "whether the true state is known to be in `set`"),
        Field("set", "int32_t", 0, "an invariant set"),
        Field("clock", "int32_t", 0, "the samples left until the fallback takes over"),
        Field("given_up", "int32_t", 0, "whether the setpoint was lost, and is not yet regained"),
        Field("previous", real, frame.nu, whose, u0),
        Field("expected_low", real, frame.nx, "where the next sample must lie, once the clock has run out"),
        Field("expected_high", real, frame.nx, "its other side"),
    ]
    if frame.nr:
        fields += [
            Field("started", "int32_t", 0, "whether any sample was certified yet"),
            Field("r", real, frame.nr, "the wanted setpoint"),
            Field("v", real, frame.nr, "the applied setpoint"),
        ]
    if frame.loads:
        fields += [Field("load", real, frame.nx, "the estimate of what the middle plant leaves out of each next state")]
    if frame.loads or estimator:
        fields += [Field("predicted", real, frame.nx, "the middle plant's prediction of the state, without any load")]
    if estimator:
        fields += [
            Field("phase", "int32_t", 0, "whether the last sample was taken, was lost, or is still to come"),
            Field("estimate", real, frame.nx, "of the state at the latest sample"),
            Field("error", real, frame.nx, "the most that this is off", "AT(LOST_ERROR[i])"),
            Field("bound", real, len(estimator.observer.decay), "what that error follows from", "AT(FIRST_BOUND[i])"),
            Field("applied", real, frame.nu, "the input that was applied last", u0),
            Field("sent", real, (frame.delay + 1) * frame.nu, "the inputs that reach the plant, from the oldest on"),
            Field("guarded", real, frame.nz, "the state that the guard was given"),
        ]
        if estimator.observer.tube:
            fields += [Field("nominal", real, frame.nx, "the state of the model alone")]
    if count := frame.n_measured:
        fields += [
            Field("reading", "int32_t", 0, "whether there is one for the next sample, and whether it can be trusted"),
            Field("last_reading", "int32_t", 0, "the same, for the last sample"),
            Field("read", real, count, "that reading, scaled"),
            Field("possible_low", real, count, "where the true parameters must lie", "-AT(WIDEST_SPAN[i])"),
            Field("possible_high", real, count, "its other side", "AT(WIDEST_SPAN[i])"),
            Field("q", real, count, "what the guard takes them to be"),
        ]
    if measured := frame.measured:
        fields += [Field("moved", real, (frame.nz + frame.nu) * (frame.nr + 1), "what q adds to each setpoint's rest")]
        fields += [Field("clip", real, len(measured.clip), "the input limits at q")] * bool(len(measured.clip))
    return fields
