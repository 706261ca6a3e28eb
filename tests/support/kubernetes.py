"""A real Kubernetes control plane on loopback. It has no node, so its pods stay Pending."""

import json
import os
import secrets
import ssl
import subprocess

import httpx

from tests.support import chart
from tests.support.servers import Server, free_port, program, wait_for

_GROUPS = {"deployments": "apis/apps", "rayjobs": "apis/ray.io", "rayservices": "apis/ray.io"}


class ControlPlane(Server):
    def start(self):
        self.processes = []
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        token = secrets.token_hex()
        (self.folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
        key = [program("openssl"), "genrsa", "-out", self.folder / "accounts.key"]
        subprocess.run(key, check=True, capture_output=True)
        self.env = os.environ | {"KUBECONFIG": str(self.kubeconfig("admin", token))}
        self._run(
            f"etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} "
            f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer} "
            f"--initial-cluster=default={peer}"
        )
        self._run(
            f"kube-apiserver --etcd-servers={etcd} --cert-dir=. --secure-port={self.port} "
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --token-auth-file=tokens "
            "--endpoint-reconciler-type=none --authorization-mode=RBAC "
            "--service-cluster-ip-range=10.96.0.0/16 --service-account-issuer=test "
            "--service-account-key-file=accounts.key "
            "--service-account-signing-key-file=accounts.key"
        )
        wait_for(lambda: self.kubectl("get", "--raw", "/readyz"), errors=AssertionError)
        self.api = httpx.Client(
            base_url=f"https://127.0.0.1:{self.port}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=self.folder / "apiserver.crt"),
            trust_env=False,
            timeout=120,
        )
        self._run(
            "kube-controller-manager --kubeconfig=admin.kubeconfig --secure-port=0 "
            "--leader-elect=false "
            "--controllers=deployment,replicaset,statefulset,serviceaccount,garbagecollector"
        )

    def _run(self, line):
        name, *arguments = line.split()
        self.launch([program(name), *arguments])
        self.processes.append(self.process)

    def stop(self):
        for process in reversed(self.processes):
            process.kill()
            process.wait()

    def kubeconfig(self, user, token):
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.folder / "apiserver.crt"),
        }
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        }
        path = self.folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments, manifest=None):
        cache = f"--cache-dir={self.folder / 'cache'}"
        command = [program("kubectl"), cache, *map(str, arguments)]
        result = subprocess.run(
            command, input=json.dumps(manifest), capture_output=True, text=True, env=self.env
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def install_kuberay_crds(self, shared):
        self.kubectl("apply", "--server-side", "-f", shared / "crds")
        self.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")


class Namespace:
    """A new namespace that enforces the `restricted` Pod Security Standard."""

    def __init__(self, plane):
        self.plane, self.name = plane, f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("Namespace", {"name": self.name, "labels": labels})
        wait_for(lambda: self.get("serviceaccounts"))

    def kubectl(self, *arguments, manifest=None):
        return self.plane.kubectl("-n", self.name, *arguments, manifest=manifest)

    def get(self, kind):
        """Not through kubectl, which is too slow to poll with."""
        reply = self.plane.api.get(f"{_GROUPS.get(kind, 'api')}/v1/namespaces/{self.name}/{kind}")
        return reply.raise_for_status().json()["items"]

    def create(self, kind, metadata, *options, **body):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **body}
        self.kubectl("create", "-f", "-", *options, manifest=manifest)

    def set_status(self, kind, name, **status):
        """Say what an operator or a kubelet would."""
        patch = json.dumps({"status": status})
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)

    def helm(self, *arguments, **options):
        result = chart.helm("-n", self.name, *arguments, env=self.plane.env, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def deploy(self, values=None, release="cereals", version="helm"):
        arguments = ("upgrade", "--install", release, chart.CHART, "-f", chart.TRIAL)
        return self.helm(*arguments, values=values, version=version)

    def manifests(self, release="cereals", version="helm"):
        """What the release holds now, with its hooks."""
        parts = (self.helm("get", part, release, version=version) for part in ("manifest", "hooks"))
        return chart.parse("\n".join(parts))

    def kubeconfig(self, service_account):
        token = self.kubectl("create", "token", service_account).strip()
        return self.plane.kubeconfig(f"{self.name}-{service_account}", token)
