"""Fixtures for the tests that run ballastctl."""
import pytest

from rig.ctl import Ctl


@pytest.fixture
def ctl(directory, keep):
    return Ctl(directory, keep)


@pytest.fixture
def ctl_site(httpd, ctl):
    """ctl_site(conf, ...) starts an httpd and aims ctl at it."""

    def start(*args, **options):
        server = httpd(*args, **options)
        ctl.aim(server.url)
        return server

    return start
