"""scripts/test fetches only what the chosen tests need, and says what it skipped."""

import os
import sys
from pathlib import Path

import pytest
from support import bare, ok

TOP = Path(__file__).parents[2]


def run_pytest(*args, **options):
    return ok(bare([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *args], cwd=TOP, **options))


@pytest.mark.parametrize(
    ("chosen", "scripts"),
    [
        (["tests/unit"], ""),
        (["tests/windows", "tests/linux/test_git_random.py"], "install-git install-wine"),
        (
            ["tests/workspace/test_guest_agents.py", "tests/workspace/test_workspace_sync.py"],
            "install-agents install-image",
        ),
    ],
)
def test_only_what_the_chosen_tests_need_is_fetched(tmp_path, chosen, scripts):
    run_pytest("--collect-only", "--write-needs", tmp_path / "needs", *chosen)
    assert (tmp_path / "needs").read_text() == f"{scripts}\n"


def test_the_last_line_says_what_was_skipped_and_how_to_get_it(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "CI"} | {"STOCKADE_TEST_WINE": str(tmp_path)}
    last = run_pytest("tests/windows", env=env).splitlines()[-1]
    assert last.startswith("Not run (") and "scripts/install-wine" in last
