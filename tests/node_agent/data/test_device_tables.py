import io
import subprocess
import sys
from collections import Counter

import pytest

from node_agent.data.tables import files, read_rows, stream_rows
from node_agent.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "t,u\n1.5,2\nmq,1\n3,4\n",
        "\ufeffLogger 2.1\r\ntime;U;T\r\n10:00;2;1,5\r\n11:00;1;mq\r\n12:00;4;3\r\n",
        "1.5 2\nmq 1\n3 4",
        "1.5,2\n,1\n\n3,4\n",
    ],
)
def test_a_file_and_a_stream_agree(save, text):
    from_file, from_stream = Counter(), Counter()
    rows = read_rows(save(text), ["t", "u"], ["mq"], skipped=from_file)
    streamed = stream_rows(io.StringIO(text), ["t", "u"], ["mq"], skipped=from_stream)
    assert rows.tolist() == [row.tolist() for row in streamed] == [[1.5, 2], [3, 4]]
    assert from_file == from_stream == {"missing value": 1}


def test_a_stream_never_reads_ahead():
    stream = io.StringIO("1,2\n3,4\n")
    assert next(stream_rows(stream, ["t", "u"])).tolist() == [1, 2]
    assert stream.read() == "3,4\n"


def test_a_stream_outlives_bad_lines(monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 50)
    text = 't,u\n1,2\n3,x\n"5,6\n' + "1" * 49 + "7,8\n1,2,3\n9,10\n"
    rows = stream_rows(io.StringIO(text), ["t", "u"], skipped=(skipped := Counter()))
    assert ([row.tolist() for row in rows], skipped) == ([[1, 2], [9, 10]], {"unreadable line": 4})


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,2,3\n" * 200, "a header with t, u"), ("t,u\n" + "1,2 V\n" * 200, "'2 V' is not a number")],
)
def test_a_stream_that_never_makes_sense_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        list(stream_rows(io.StringIO(text), ["t", "u"]))


def test_a_file_with_no_header_must_hold_just_the_columns(save):
    with pytest.raises(InputError, match="has 3 columns and no header"):
        read_rows(save("1700000000,1,2\n"), ["t", "u"])


def test_a_device_needs_only_numpy(save):
    code = (
        "import sys; from node_agent.data.tables import read_rows;"
        "print(read_rows(sys.argv[1], ['°c']).tolist(),"
        "{'chardet', 'python_calamine', 'orchestrator', 'pandas'} & set(sys.modules))"
    )
    path = save("°C\n1,5\n".encode("utf-16"))
    assert (
        subprocess.check_output([sys.executable, "-c", code, path], text=True, timeout=60)
        == "[[1.5]] set()\n"
    )
