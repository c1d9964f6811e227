"""The address that a replica announces on Kubernetes."""

import socket

import pytest
import yaml

from tests.support.externals import ROOT, Unavailable
from tests.support.records import admin
from tests.support.replicas import launch_replica

pytestmark = pytest.mark.stores("postgres")


@pytest.mark.parametrize(("pod_ip", "host"), [("127.0.0.7", "127.0.0.7"), ("::1", "[::1]")])
def test_a_replica_announces_its_pods_address_though_its_database_is_on_loopback(site, pod_ip, host):
    try:
        with socket.create_server((pod_ip, 0), family=socket.AF_INET6 if ":" in pod_ip else socket.AF_INET) as probe:
            port = probe.getsockname()[1]
    except OSError:
        raise Unavailable(f"This machine lacks the address {pod_ip}.") from None
    objects = yaml.safe_load_all((ROOT / "deploy" / "kubernetes" / "gateway.yaml").read_text())
    [container] = next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]["spec"][
        "containers"
    ]
    [variable] = [each["name"] for each in container["env"] if "status.podIP" in str(each)]
    [flag] = [each for each in container["args"] if each.startswith("--replica-address")]
    site.manifest({})
    gateway = launch_replica(site, "a", flag.replace(f"$({variable})", pod_ip).replace(":8766", f":{port}"))
    assert [each["url"] for each in admin(gateway, "replicas")] == [f"https://{host}:{port}"]
