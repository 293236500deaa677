import pytest

from tests.guards.office import Office


@pytest.fixture
def office():
    return Office()
