"""A real Kubernetes cluster of one node, in namespaces of its own. Run as a module, this is its first process."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.engine import PRODUCT_IMAGE, product_image
from tests.support.externals import ROOT, Unavailable, cluster_programs, run, system_program
from tests.support.networks import in_network_of
from tests.support.replicas import SECRET_KEY
from tests.support.sandboxes import Backend
from tests.support.site import eventually

NODE, API_SERVICE, PODS = "10.88.0.1", "10.96.0.1", "10.88.0.0/24"
TOKEN = "the-cluster-admins-token"
WORKSPACES = "toolscore-workspaces"
VOLUMES = 20
_TUNABLES = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


class Cluster:
    def __init__(self, folder):
        self.folder, self._volumes = folder, 0

    def kubectl(self, *arguments, input=None):
        return run(
            cluster_programs() / "kubectl",
            "--kubeconfig",
            self.folder / "admin",
            "--cache-dir",
            self.folder / "kubectl",
            *arguments,
            input=input,
        )

    def listed(self, kind, namespace=WORKSPACES):
        return json.loads(self.kubectl("get", kind, "--namespace", namespace, "--output=json"))["items"]

    def apply(self, *things):
        self.kubectl("apply", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": things}))

    def pod_of(self, workspace):
        owned = (
            each
            for each in self.listed("pods")
            if each["metadata"]["annotations"]["toolscore/workspace"] == f"default/{workspace}"
        )
        return next(owned, None)

    def processes_of(self, replica):
        """The gateway in that pod, as this machine sees it."""
        found = []
        for each in psutil.Process(self.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [each] * ("launch" in each.cmdline() and each.environ().get("HOSTNAME") == replica)
        return found

    def clear(self):
        self.kubectl("delete", "pods,pvc", "--all", "--namespace", WORKSPACES, "--wait=false")
        self.add_volumes()

    def add_volumes(self, wanted=VOLUMES):
        """Nothing here provisions them."""
        free = sum(each["status"]["phase"] == "Available" for each in self.listed("pv"))
        self.apply(*(self._volume() for _ in range(max(wanted - free, 1))))

    def gateways_access(self):
        """A kubeconfig with no more than the shipped manifests allow."""
        token = self.kubectl("create", "token", "gateway", "--namespace=toolscore").strip()
        return _kubeconfig(self.folder, "gateway", token)

    def _volume(self):
        self._volumes += 1
        (path := self.folder / "volumes" / str(self._volumes)).mkdir(parents=True)
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": str(path)}}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [anywhere]}}
        return {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"volume-{path.name}"},
            "spec": spec,
        }


class OnCluster(Backend):
    def __init__(self, cluster):
        settings = {"backend": "kubernetes", "image": PRODUCT_IMAGE, "namespace": WORKSPACES}
        super().__init__(settings, {"KUBECONFIG": cluster.gateways_access(), "TOOLSCORE_SECRET_KEY": SECRET_KEY})
        self.cluster = cluster

    def manifest(self, site, servers=None, **settings):
        self.cluster.add_volumes()
        return super().manifest(site, servers, **settings)


@contextlib.contextmanager
def running_cluster():
    """With the product's image, and the shipped namespaces and roles. `pid` is a process in its network."""
    if os.geteuid() != 0:
        raise Unavailable("The tests start a Kubernetes node of their own, which takes root.")
    needs = [product_image(), cluster_programs(), system_program("containerd", "containerd")]
    needs += [system_program("host-local", "containernetworking-plugins"), system_program("ip", "iproute2")]
    folder = Path(tempfile.mkdtemp(prefix="cluster-"))
    apart = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child"]
    command = [*apart, sys.executable, "-m", __name__, folder, *needs]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        try:
            assert keeper.stdout.readline() == b"ready\n", f"The cluster did not start. See the logs in {folder}."
            cluster = Cluster(folder)
            cluster.pid = keeper.pid
            with in_network_of(keeper.pid):
                eventually(
                    lambda: '"Ready"' in (nodes := json.dumps(cluster.listed("nodes"))) and "taints" not in nodes
                )
                for each in ("namespaces", "access"):
                    cluster.kubectl("apply", "--filename", ROOT / "deploy" / "kubernetes" / f"{each}.yaml")
                eventually(lambda: cluster.listed("serviceaccounts"))
            yield cluster
        finally:
            keeper.stdin.close()  # the first process ends, and with it all in its namespace
    _remove_cgroups("k8s.io")
    run("rm", "-rf", folder)  # an agent's folders may be too deep for shutil


def _remove_cgroups(name):
    """Only empty ones can be."""
    for root in [*Path("/sys/fs/cgroup").glob(f"*/{name}"), *Path("/sys/fs/cgroup").glob(name)]:
        for folder, _, _ in os.walk(root, topdown=False):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()


def _kubeconfig(folder, name, token):
    server = {"server": f"https://{NODE}", "certificate-authority": str(folder / "certificates" / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": server}],
    }
    config["users"] = [{"name": name, "user": {"token": token}}]
    config["contexts"] = [{"name": "it", "context": {"cluster": "it", "user": name}}]
    (folder / name).write_text(json.dumps(config))
    return folder / name


def _start(folder, program, *words, **flags):
    with (folder / f"{Path(program).name}.log").open("w") as log:
        flagged = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items())
        return subprocess.Popen([program, *words, *flagged], stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def _set_up_network(ip):
    run(ip, "link", "set", "lo", "up")
    run(ip, "link", "add", "pods", "type", "bridge")
    run(ip, "link", "set", "pods", "address", "02:00:00:00:00:01", "up")
    run(ip, "address", "add", f"{NODE}/24", "dev", "pods")
    run(ip, "address", "add", f"{API_SERVICE}/32", "dev", "lo")  # there is no kube-proxy to lead there


def _start_runtime(folder, containerd, plugins, image):
    addresses = {"type": "host-local", "subnet": PODS, "gateway": NODE, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "ipam": addresses}
    (folder / "cni").mkdir()
    (folder / "cni" / "pods.conflist").write_text(
        json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    )
    (folder / "containerd.toml").write_text(f"""
        version = 2
        root = "{folder}/containerd"
        [plugins."io.containerd.internal.v1.opt"]
        path = "{folder}/opt"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "pause:local"
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/cni" }}
    """)
    _start(folder, containerd, config=folder / "containerd.toml")
    eventually(Path("/run/containerd/containerd.sock").exists)
    imports = [
        _start(folder, "ctr", "--namespace=k8s.io", "images", "import", each) for each in (_pause_image(folder), image)
    ]
    return lambda: [each.wait() for each in imports] == [0, 0]


def _pause_image(folder):
    """This machine's `sleep`, with its libraries."""
    sleep = shutil.which("sleep")
    libraries = [word for word in run("ldd", sleep).split() if word.startswith("/")]
    (image := folder / "pause").mkdir()
    run("tar", "--dereference", "-cf", image / "layer.tar", sleep, *libraries)
    layer = f"sha256:{run('sha256sum', image / 'layer.tar').split()[0]}"
    machine = run("dpkg", "--print-architecture").strip()
    config = {"architecture": machine, "os": "linux", "config": {"Entrypoint": [sleep, "infinity"]}}
    (image / "config.json").write_text(json.dumps({**config, "rootfs": {"type": "layers", "diff_ids": [layer]}}))
    listed = [{"Config": "config.json", "RepoTags": ["pause:local"], "Layers": ["layer.tar"]}]
    (image / "manifest.json").write_text(json.dumps(listed))
    run("tar", "-C", image, "-cf", folder / "pause.tar", *(each.name for each in image.iterdir()))
    return folder / "pause.tar"


def _start_control_plane(folder, programs):
    key = ec.generate_private_key(ec.SECP256R1())
    (signing := folder / "signing.pem").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    )
    (folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    _start(folder, programs / "etcd", "--unsafe-no-fsync", data_dir=folder / "etcd")
    _start(
        folder,
        programs / "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        cert_dir=folder / "certificates",
        advertise_address=NODE,
        secure_port=443,
        token_auth_file=folder / "tokens",
        authorization_mode="RBAC",
        service_account_issuer="https://cluster.test",
        service_account_key_file=signing,
        service_account_signing_key_file=signing,
        service_cluster_ip_range="10.96.0.0/24",
        kubelet_preferred_address_types="InternalIP",
    )
    admin = _kubeconfig(folder, "admin", TOKEN)
    asking = [programs / "kubectl", "--kubeconfig", admin, "get", "--raw=/readyz"]
    while subprocess.run(asking, capture_output=True, check=False).returncode:
        time.sleep(0.5)
    common = {"kubeconfig": admin, "leader_elect": "false", "secure_port": 0}
    _start(
        folder, programs / "kube-controller-manager", root_ca_file=folder / "certificates" / "apiserver.crt", **common
    )
    _start(folder, programs / "kube-scheduler", **common)


def _start_kubelet(folder, programs):
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"},
        "authorization": {"mode": "AlwaysAllow"},
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "resolvConf": "",
    }
    (folder / "kubelet.json").write_text(json.dumps(config))
    places = {"config": folder / "kubelet.json", "kubeconfig": folder / "admin", "root_dir": folder / "kubelet"}
    _start(folder, programs / "kubelet", node_ip=NODE, hostname_override="node", **places)


def _shield_machine(folder):
    """These programs write to fixed places, and the kubelet sets the kernel's tunables to its liking."""
    for each in ("/run", "/var/lib", "/var/log"):
        run("mount", "-t", "tmpfs", "none", each)
    for each in _TUNABLES:
        if (path := Path("/proc/sys", each)).exists():
            run("mount", "--bind", shutil.copyfile(path, folder / path.name), path)


def main(folder, image, programs, containerd, plugin, ip):
    signal.alarm(180)
    _shield_machine(folder)
    run("mount", "--make-rshared", "/")
    _set_up_network(ip)
    has_images = _start_runtime(folder, containerd, plugin.parent, image)
    _start_control_plane(folder, programs)
    assert has_images()
    _start_kubelet(folder, programs)
    signal.alarm(0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # orphans are this process's to reap
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("The cluster took too long to start."))
    main(*map(Path, sys.argv[1:]))
