import numpy as np
import pytest
from support import example, problem_of

from rmpcgen import InputError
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
        ("rate,speed\n1,2\n", "name every state"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_states(tmp_path / "a.csv", FRAME)
