"""The backends' contract, under both tokens. Under Wine the token is a double's, and confines nothing."""

import pytest
from conftest import UNDER_WINE
from contract import *  # noqa: F403
from contract import grants

TOKENS = {"appcontainer": "allow.system_dirs = true", "restricted": 'sandbox.token = "restricted"'}


@pytest.fixture(params=TOKENS)
def text(request, world, wall):
    return grants(TOKENS[request.param])


@pytest.fixture
def confining(request, text):
    if UNDER_WINE:
        pytest.skip("needs real Windows: Wine does not confine")
    if "ports" in request.node.name and "restricted" in text:
        pytest.skip("a restricted token reaches every address")
