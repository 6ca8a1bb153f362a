"""Reading a secret's value from `.env`, as people save that file."""

import pytest

from stockade import PolicyError
from stockade.guard import envfile


def value(tmp_path, data):
    (path := tmp_path / ".env").write_bytes(data)
    return envfile.value(str(path), "KEY")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "line", ["KEY=a#b=", 'KEY="a#b="', "export KEY='a#b='", "  KEY = a#b=  # note", "KEY=old\nKEY=a#b=\n# KEY=older"]
)
def test_a_value_is_read_however_it_was_saved(tmp_path, line, ending, encoding):
    assert value(tmp_path, (line.replace("\n", ending or "\n") + ending).encode(encoding)) == "a#b="


def test_other_lines_do_not_matter(tmp_path):
    assert value(tmp_path, b"# caf\xe9\nnot a setting\nMY_KEY=a\nKEY='$(b)'\nKEY_2=c\n") == "$(b)"
    assert value(tmp_path, b"MY_KEY=a\nKEY=\n") == ""


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'KEY="hunter2\n', "close its quotes"),
        (b"KEY=hunter2${OTHER}\n", "refers to another value"),
        (b"KEY=$(pass hunter2)\n", "refers to another value"),
        (b"KEY=hunter2\n" * 100_000, "larger than 1 MB"),
    ],
    ids=["quote", "variable", "command", "size"],
)
def test_a_value_in_doubt_is_refused_and_not_shown(tmp_path, data, words):
    with pytest.raises(PolicyError, match=words) as error:
        value(tmp_path, data)
    assert "hunter2" not in str(error.value)
