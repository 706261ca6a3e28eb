"""Runs rendered pods as local processes, in the place of a kubelet and of kube-proxy.

A pod gets a loopback address and a folder for each volume, and sees no variable but its own.
Mount paths, Service names and 0.0.0.0 are rewritten to match; nothing else is.
"""

import base64
import itertools
import json
import os
import random
import re
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.chart import component_of
from tests.support.servers import wait_for

HTTP = httpx.Client(trust_env=False, timeout=120, headers={"Connection": "close"})


class Node:
    def __init__(self, namespace, folder, images, claims):
        """`images` gives each image's own variables, and `claims` each claim's folder."""
        self.namespace, self.folder, self.images, self.claims = namespace, folder, images, claims
        subnet = f"127.{random.SystemRandom().randrange(1, 255)}.{os.getpid() % 256}"
        self.addresses = (f"{subnet}.{host}" for host in itertools.count(1))
        self.pods, self.services, self.deployments = [], {}, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            pod.kill()
        for service in self.services.values():
            service.shutdown()
            service.server_close()

    def expose(self, name, port):
        self.services[name] = Service(next(self.addresses), port)
        return self.services[name]

    def roll_out(self, *components):
        """Replace the pods of the Deployments, or of those named, each by its own strategy."""
        for service in self.namespace.get("services"):
            if service["metadata"]["name"] not in self.services:
                self.expose(service["metadata"]["name"], service["spec"]["ports"][0]["port"])
        started = []
        for deployment in self.namespace.get("deployments"):
            if (component := component_of(deployment)) in components or not components:
                if deployment["spec"]["strategy"]["type"] == "Recreate":
                    self.stop(component)
                pod = Pod(self, deployment["spec"]["template"])
                pod.start(pod.containers[0])
                started.append((component, deployment["metadata"]["name"], pod))
        for component, name, pod in started:
            pod.wait_until_ready()
            if service := self.services.get(name):
                service.backend = (pod.address, pod.containers[0]["ports"][1]["containerPort"])
            self.stop(component)
            self.deployments[component] = pod

    def stop(self, *components):
        for component in components:
            if pod := self.deployments.pop(component, None):
                pod.terminate()

    def cereals(self, *arguments):
        """As `kubectl exec` in the coordinator's pod."""
        pod = self.deployments["coordinator"]
        return pod.run(pod.containers[0], ["cereals", *arguments])

    def status(self):
        return json.loads(self.cereals("status", "--json"))


class Pod:
    def __init__(self, node, template):
        self.node, self.spec = node, template["spec"]
        self.labels, self.containers = template["metadata"]["labels"], self.spec["containers"]
        self.address, self.processes = next(node.addresses), []
        self.folder = node.folder / f"{component_of(template)}-{self.address.rpartition('.')[2]}"
        self.folder.mkdir()
        self.log = self.folder / "log"
        self.objects = {
            (kind, each["metadata"]["name"]): each
            for kind in ("configmaps", "secrets", "serviceaccounts")
            for each in node.namespace.get(kind)
        }
        self._mount()
        node.pods.append(self)

    def secret(self, name):
        data = self.objects["secrets", name]["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _mount(self):
        places, files = {}, {}
        for volume in self.spec["volumes"]:
            name = volume["name"]
            if claim := volume.get("persistentVolumeClaim"):
                places[name] = self.node.claims[claim["claimName"]]
                continue
            places[name] = self.folder / name
            places[name].mkdir()
            if "configMap" in volume:
                files[name] = self.objects["configmaps", volume["configMap"]["name"]]["data"]
            elif "secret" in volume:
                files[name] = self.secret(volume["secret"]["secretName"])
        mounts = [mount for container in self.containers for mount in container["volumeMounts"]]
        self.paths = {m["mountPath"]: places[m["name"]] for m in mounts if "subPath" not in m}
        for name, contents in files.items():
            for key, text in contents.items():
                # The job's template describes other pods.
                (places[name] / key).write_text(text if key == "rayjob.yaml" else self.local(text))
        for mount in mounts:
            if "subPath" in mount:
                Path(self.local(mount["mountPath"])).write_text(
                    files[mount["name"]][mount["subPath"]]
                )

    def local(self, text):
        hosts = {name: service.server_address[0] for name, service in self.node.services.items()}
        names = self.paths | hosts | {"0.0.0.0": self.address}
        pattern = "|".join(map(re.escape, names))
        return re.sub(rf"(?<![\w.-])({pattern})(?![\w.-])", lambda m: str(names[m[1]]), text)

    def environment(self, container):
        variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        variables |= {"TMPDIR": self.paths["/tmp"], "OMP_NUM_THREADS": "1"}
        variables |= self.node.images[container["image"]]
        account = self.spec.get("serviceAccountName")
        if account and self.objects["serviceaccounts", account]["automountServiceAccountToken"]:
            variables["KUBECONFIG"] = self.node.namespace.kubeconfig(account)
        for variable in container.get("env", []):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                variables[variable["name"]] = self.secret(source["name"])[source["key"]]
            else:
                variables[variable["name"]] = self.local(variable["value"])
        return variables

    def start(self, container, command=None, **variables):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command or [*map(self.local, container["command"])],
                env=self.environment(container) | variables,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def run(self, container, command):
        environment = self.environment(container)
        result = subprocess.run(
            command, env=environment, cwd=self.folder, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def port(self, name):
        ports = (port for container in self.containers for port in container.get("ports", []))
        return next((port["containerPort"] for port in ports if port["name"] == name), None)

    def wait_for(self, condition):
        def check():
            assert self.processes[0].poll() is None, self.log.read_text()[-5000:]
            return condition()

        wait_for(check, 600, httpx.TransportError)

    def wait_until_ready(self):
        probe = self.containers[0]["readinessProbe"]["httpGet"]
        url = f"http://{self.address}:{self.port(probe['port'])}{probe['path']}"
        self.wait_for(lambda: HTTP.get(url).is_success)

    def terminate(self):
        [process] = self.processes
        process.terminate()
        status = process.wait(self.spec["terminationGracePeriodSeconds"])
        assert status == 0, self.log.read_text()[-5000:]

    def kill(self):
        for process in self.processes:
            if process.poll() is None:
                for member in (process, *psutil.Process(process.pid).children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()


class Service(socketserver.ThreadingTCPServer):
    """A steady address that passes each new connection to `backend`."""

    daemon_threads, allow_reuse_address, backend = True, True, None

    def __init__(self, address, port):
        super().__init__((address, port), None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        def pump(source, sink):
            with suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        if self.backend:
            with suppress(OSError), socket.create_connection(self.backend) as server:
                threading.Thread(target=pump, args=(client, server), daemon=True).start()
                pump(server, client)
