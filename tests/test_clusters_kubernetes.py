"""The Kubernetes files against their schemas, and a run against a stand-in for the API server."""

import json
import os
import re
import sys
import threading
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import pytest
import yaml
from clusters import MALLOC, SAMPLES, free_port, listening, running, sample

from dquant.clusters import kubernetes, start_cluster
from dquant.clusters.config import read_config

FOLDER = SAMPLES / "kubernetes"
VERSIONS = ("1.31", "1.37")


def documents(*names):
    texts = [(FOLDER / name).read_text() for name in names]
    return {found["kind"]: found for text in texts for found in yaml.safe_load_all(text)}


def validate(resource):
    validator = pytest.importorskip("kubernetes_validate")
    for version in VERSIONS:
        validator.validate(resource, version, strict=True)


class Api(BaseHTTPRequestHandler):
    """Allows what rbac.yaml allows, and keeps what it is sent."""

    def do_GET(self):
        self.reply(200, {"major": "1", "minor": "34", "gitVersion": "v1.34.0"})

    def do_POST(self):
        if self.allowed("create"):
            self.body["metadata"]["uid"] = f"uid-of-{self.body['kind']}"
            self.server.created[self.body["kind"]] = self.body
            self.server.on_create(self.body)
            self.reply(201, self.body)

    def do_DELETE(self):
        if self.allowed("delete"):
            self.server.deleted.append(self.path.rpartition("/")[2])
            self.reply(200, {})

    def allowed(self, verb):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        group, resource = re.match(r"/apis?/(?:(.+)/)?v1/namespaces/lab/(\w+)", self.path).groups(
            ""
        )
        for rule in self.server.rules:
            if (
                group in rule["apiGroups"]
                and resource in rule["resources"]
                and verb in rule["verbs"]
            ):
                return True
        return self.reply(403, {"message": f"{resource} is forbidden"})

    def reply(self, code, body):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(tmp_path, monkeypatch):
    kr8s = pytest.importorskip("kr8s")
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.rules = documents("rbac.yaml")["Role"]["rules"]
        server.created, server.deleted, server.on_create = {}, [], lambda _: None
        kubeconfig = {
            "current-context": "test",
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "lab"}}
            ],
            "clusters": [
                {"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            ],
            "users": [{"name": "test", "user": {"token": "dummy"}}],
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # kr8s would hand back its connection to an earlier test's server.
        monkeypatch.setattr(kr8s, "api", partial(kr8s.api, kubeconfig=str(tmp_path / "kubeconfig")))
        monkeypatch.setattr(kubernetes, "PORT", port := free_port())
        address = f"tls://127.0.0.1:{port}"
        monkeypatch.setattr(kubernetes, "scheduler_address", lambda *_: address)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def run_container(pod, keys):
    """What a kubelet would run, as a process on loopback."""
    (container,) = pod["containers"]
    variables = {entry["name"]: entry.get("value", "127.0.0.1") for entry in container["env"]}
    variables["DASK_WORKER_NAME"] = "set-by-the-operator"
    arguments = [
        re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], argument)
        for argument in container["args"]
    ]
    arguments = [argument.replace(kubernetes.KEYS, str(keys)) for argument in arguments]
    program = Path(sys.executable).with_name(*container["command"])
    return running([program, *arguments], env=os.environ | variables)


def test_the_pods_commands_make_a_private_cluster_that_is_deleted(api, tmp_path):
    pods = []

    def start_pods(resource):
        if resource["kind"] == "Secret":
            for name, text in resource["stringData"].items():
                (tmp_path / name).write_text(text)
            for part in api.created["DaskCluster"]["spec"].values():
                pods.append(stack.enter_context(run_container(part["spec"], tmp_path)))

    api.on_create = start_pods
    config = sample("kubernetes/cluster.yaml", tmp_path, wait="2m")
    with ExitStack() as stack, pytest.raises(SystemExit), start_cluster(config) as client:
        assert client.submit(lambda: dict(os.environ)).result().items() >= MALLOC.items()
        assert (
            client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.no_workers_timeout) == 120
        )
        (worker,) = client.scheduler_info()["workers"].values()
        assert (worker["nthreads"], worker["nanny"][:6]) == (2, "tls://")
        processes = [*pods, *(child for pod in pods for child in pod.children(recursive=True))]
        assert {ip for ip, _ in listening(processes)} == {"127.0.0.1"}
        assert not api.deleted
        sys.exit(143)
    cluster, secret = api.created["DaskCluster"], api.created["Secret"]
    assert api.deleted == [cluster["metadata"]["name"]]
    assert secret["metadata"]["ownerReferences"][0]["uid"] == cluster["metadata"]["uid"]
    assert "PRIVATE KEY" not in json.dumps(cluster)
    validate(secret)


@pytest.mark.parametrize(
    ("rules", "cause", "deletions"),
    [(0, "daskclusters is forbidden", 0), (1, "secrets is forbidden", 1), (2, "did not come", 1)],
)
def test_a_cluster_that_cannot_start_is_explained(api, tmp_path, rules, cause, deletions):
    del api.rules[rules:]
    config = sample("kubernetes/cluster.yaml", tmp_path, wait="0.1s")
    with pytest.raises(OSError, match=cause), start_cluster(config):
        pass
    assert len(api.deleted) == deletions


def test_outside_kubernetes_nothing_is_created(api, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    with pytest.raises(OSError, match="inside Kubernetes"), start_cluster(FOLDER / "cluster.yaml"):
        pass
    assert not api.created


def test_the_dask_cluster_fits_the_schemas(tmp_path, monkeypatch):
    jsonschema = pytest.importorskip("jsonschema")
    try:  # Importing dask_kubernetes would be slow, and would change Dask's configuration.
        package = distribution("dask-kubernetes").locate_file("dask_kubernetes")
    except PackageNotFoundError:
        pytest.skip("dask-kubernetes is not installed")
    (crd,) = Path(package).rglob("crds/daskcluster.yaml")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    (version,) = yaml.load(crd.read_text(), loader)["spec"]["versions"]
    job = documents("cronjob.yaml")["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    for variable in job["containers"][0]["env"]:
        monkeypatch.setenv(variable["name"], variable["valueFrom"]["fieldRef"]["fieldPath"])
    added = {"pod": {"volumes": [{"name": "events", "persistentVolumeClaim": {"claimName": "a"}}]}}
    config = read_config(sample("kubernetes/cluster.yaml", tmp_path, added))

    cluster = kubernetes.manifest(config, "name", "tls://name:8786")
    jsonschema.validate(cluster, version["schema"]["openAPIV3Schema"])
    (owner,) = cluster["metadata"]["ownerReferences"]
    assert (owner["name"], owner["uid"]) == ("metadata.name", "metadata.uid")
    service = cluster["spec"]["scheduler"]["service"]
    assert (service["type"], [port["port"] for port in service["ports"]]) == ("ClusterIP", [8786])
    common = {"apiVersion": "v1", "metadata": cluster["metadata"]}
    validate({**common, "kind": "Service", "spec": service})
    for part in cluster["spec"].values():
        validate({**common, "kind": "Pod", "spec": part["spec"]})
        (container,) = part["spec"]["containers"]
        assert container["image"] == job["containers"][0]["image"]
        assert container["args"][-2:] == ["--dashboard-address", "127.0.0.1:0"]
        assert [volume["name"] for volume in part["spec"]["volumes"]][::2] == [
            "dquant-tls",
            "events",
        ]


def test_the_manifests_fit_the_schemas():
    resources = documents(*documents("kustomization.yaml")["Kustomization"]["resources"])
    assert len(resources) == 5
    for resource in resources.values():
        validate(resource)


def test_the_image_has_the_user_of_the_pods_and_copies_what_exists():
    lines = [line.split() for line in (FOLDER / "Dockerfile").read_text().splitlines()]
    assert ["USER", str(kubernetes.USER)] in lines
    copies = [line[1:-1] for line in lines if line[:1] == ["COPY"] and "--from" not in line[1]]
    allowed = (FOLDER / "Dockerfile.dockerignore").read_text().splitlines()
    assert copies
    for name in (name for names in copies for name in names):
        assert (SAMPLES.parent / name).exists()
        assert f"!{name}" in allowed
