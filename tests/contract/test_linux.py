"""The backends' contract, in both tiers of Linux."""

import sys

import pytest
from contract import *  # noqa: F403
from contract import grants


@pytest.fixture
def text(world, tier):
    return grants(f"linux.tier = '{tier}'\nallow.system_dirs = true").replace(
        "read = [", f"read = ['{sys.base_prefix}', "
    )


@pytest.fixture
def confining():
    """Both tiers are real."""
