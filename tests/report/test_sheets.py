from dataclasses import replace

import numpy as np
import pytest
from support import example, problem_of

from rmpcgen import InputError, label
from rmpcgen.report.sheets import read_states

FRAME = problem_of(example("starter")).frame


@pytest.mark.parametrize(
    "content",
    [
        "0.5,-1\n0.25,2\n",
        "\ufeffangle,rate\r\n0.5,-1\r\n0.25,2\r\n,\r\n",
        '"x1","x2"\n"0.5", "-1"\n\n.25,2e0',
        "angle;rate\n0,5;-1\n0,25;2\n",
        "sep=;\nangle;rate;\n0,5;\u22121;\n0,25;2;\n;;\n",
        "angle\trate\n0.5\t-1\n0.25\t2\n",
        "Rate,note,Angle\n-1,first,0.5\n2,,0.25\n",
        "time,angle [rad],rate [rad/s]\n0,0.5,-1\n1,0.25,2\n",
        "RATE (rad/s),Angle(rad)\n-1,0.5\n2,0.25\n",
        "angle,rate,note\n0.5,-1,a\n0.25,2,b;c\n",
        "x2,x1\n-1,0.5\n2,0.25\n",
        "# angle,rate\n0.5,-1\n0.25,2\n",
    ],
)
def test_states_as_people_save_them(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content.encode())
    np.testing.assert_array_equal(read_states(tmp_path / "a.csv", FRAME), [[0.5, -1], [0.25, 2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no states"),
        ("angle,rate\n", "holds no states"),
        ("1,2,3\n", "3 columns"),
        ("1,2\n3\n", "line 2 has 1 cells"),
        ("1,2\n3,4,5\n", "line 2 has 3 cells"),
        ("1,O.5\n1,2\n", "line 1, column 2 is 'O.5'"),
        ("1,2\nnan,2\n", "line 2, column 1"),
        *[
            (f"{header}\n1,2,3\n", "one column for each of angle, rate")
            for header in ("rate,speed", "a,b", "x0,x1,x2", "angle [rad],angle [deg],rate")
        ],
    ],
)
def test_an_unclear_file_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_states(tmp_path / "a.csv", FRAME)


RATED = example("starter", limits={"du_max": 0.5})


@pytest.mark.parametrize("column", ["u_prev", "voltage", "last u"])
def test_a_column_that_may_be_the_previous_input_is_never_passed_over(tmp_path, column):
    (tmp_path / "a.csv").write_text(f"angle,rate,{column}\n0.1,0.2,1\n")
    with pytest.raises(InputError, match=f"column {column}.*previous voltage"):
        read_states(tmp_path / "a.csv", problem_of(RATED).frame)


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("time,angle [rad],rate [rad/s]\n0.2,0.1,0.3\n", [0.1, 0.3]),
        ("Previous_Voltage [V],time,rate,angle\n1,9,0.3,0.1\n", [0.1, 0.3, 1]),
        ("previous voltage,x1,x2\n1,0.1,0.3\n", [0.1, 0.3, 1]),
    ],
)
def test_the_previous_input_is_read_by_name_alone(tmp_path, content, wanted):
    (tmp_path / "a.csv").write_text(content)
    assert read_states(tmp_path / "a.csv", problem_of(RATED).frame).tolist() == [wanted]


@pytest.mark.parametrize("names", [["angle", "rate"], ["gamma", "status"], ["v", "V"], ["x[1]", "x[0]"], ["=a", "x1"]])
@pytest.mark.parametrize("states", [[[0.1, 0.2], [0, 50]], [[0.1, 0.2, 1], [0, 50, 0]]], ids=["alone", "with input"])
def test_label_reads_its_own_output(tmp_path, names, states):
    spec = RATED | {"plant": RATED["plant"] | {"states": names}}
    label(spec, states, tmp_path / "a.csv")
    assert label(spec, tmp_path / "a.csv", tmp_path / "b.csv").states.tolist() == states
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


@pytest.mark.parametrize(
    ("names", "header"),
    [
        (["Ca", "T"], "t,Ca,Temp"),
        (["x2", "x3"], "x1,x2,t"),
        (["i(L)", "v(C)"], "i(R),v(in),t"),
        (["a", "b"], "a,x1,x2"),
    ],
)
def test_a_column_that_only_resembles_a_state_is_refused(tmp_path, names, header):
    (tmp_path / "a.csv").write_text(f"{header}\n1,2,3\n")
    with pytest.raises(InputError, match="one column for each"):
        read_states(tmp_path / "a.csv", replace(FRAME, states=tuple(names)))
