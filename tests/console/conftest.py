import pytest

from tests.console.support import signed_in


@pytest.fixture
def as_operator(db):
    return signed_in("Operator")


@pytest.fixture
def as_viewer(db):
    return signed_in("Viewer")
