"""Retries in a spawned pool, where the next member may not exist yet."""
import pytest

from rig.net import wait_for
from rig.spawning import make_site, php_pool

# The first process that gets a request is too slow for as long as it lives.
FIRST_FAILS = """<?php
if (!file_exists(__DIR__ . "/bad")) file_put_contents(__DIR__ . "/bad", getmypid());
if (file_get_contents(__DIR__ . "/bad") == getmypid()) sleep(2);
header("X-Member: " . getmypid());
"""


@pytest.mark.parametrize("maxprocs, status", [(2, 200), (1, 504)])
def test_a_retry_that_has_to_wait_does_not_return_to_the_process_that_failed(httpd, directory, maxprocs, status):
    site = make_site(directory)
    (site / "index.php").write_text(FIRST_FAILS)
    pool = php_pool(site, f"minprocs=1 maxprocs={maxprocs}", extra="BallastSet maxbusy=4")
    server = httpd("ProxyTimeout 1\n" + pool, modules=["proxy_fcgi"]).expect_log("proxy_fcgi:error")
    wait_for(lambda: server.states() == ["up"])
    assert server.get(timeout=20).status == status
    assert [member["counters"]["elected"] for member in server.balancer()["members"]] == [1] * maxprocs
