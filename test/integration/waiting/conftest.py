import pytest

from rig.waiting import Site


@pytest.fixture
def site(configured, directory, keep):
    return Site(configured, directory, keep)
