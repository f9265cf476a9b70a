"""The fields of NAME_state. The header, NAME_init and the runner's view of the struct all follow from this list."""

from dataclasses import dataclass

from rmpcgen.problem import Frame


@dataclass(frozen=True)
class Field:
    name: str
    ctype: str
    count: int  # zero for a single value
    meaning: str


def state_fields(frame: Frame, fixed: bool) -> list[Field]:
    """Every entry is 32 bits wide, so the struct is laid out alike on every target."""
    real = "int32_t" if fixed else "float"
    fields = [
        Field("sure", "int32_t", 0, "whether the true state is known to be in `set`"),
        Field("set", "int32_t", 0, "an invariant set"),
        Field("clock", "int32_t", 0, "the samples left until the fallback takes over"),
        Field("given_up", "int32_t", 0, "whether the setpoint was lost, and is not yet regained"),
        Field("previous", real, frame.nu, "the input that was applied last"),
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
        fields += [
            Field("load", real, frame.nx, "the estimate of what the middle plant leaves out of each next state"),
            Field("predicted", real, frame.nx, "the middle plant's next state, without that load"),
        ]
    return fields
