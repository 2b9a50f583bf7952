from importlib.util import find_spec

import pytest

from ray_cluster.namespaces import two_nodes, wait_for, works


@pytest.fixture(scope="package")
def running_cluster():
    if not find_spec("ray"):
        pytest.skip("needs the extra [ray]")
    isolated = "unshare --net --uts --pid --fork --mount-proc".split()
    if not works(*isolated, *"nsenter --target=1 --net ip link add one type veth peer name two".split()):
        pytest.skip(
            "needs unshare, nsenter, ip and the right to make namespaces, to keep Ray off the network"
        )
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    running_cluster.mend()
    yield running_cluster
    wait_for(lambda: not running_cluster.actors(), 30)
