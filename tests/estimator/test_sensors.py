"""Sensors that show too little are refused, with what would help."""

import pytest
from support import example

import rmpcgen


def test_the_state_that_no_sensor_shows_is_named():
    spec = example("encoder", sensor={"C": [[0, 1]]}, tracking={"integral": False})
    with pytest.raises(rmpcgen.CheckError, match=r"cannot be observed: a mode in angle .* Measure angle\."):
        rmpcgen.check(spec)


def test_an_offset_that_no_sensor_shows_is_not_promised_away():
    spec = example("encoder", sensor={"C": [[1, 0.1]]})
    with pytest.raises(rmpcgen.InputError, match=r"row 0 of tracking\.C does not follow from sensor\.C"):
        rmpcgen.check(spec)
