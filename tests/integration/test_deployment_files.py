"""The container files, checked by their own tools and, without containers, on the local broker."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing

import kubernetes_validate
import pytest
import yaml
from helpers import DELAY_PLUGIN, ROOT, free_port, need_tool, values, wait_for

from delay_plugin.cli.run import run
from delay_plugin.dev import jars
from delay_plugin.dev.kafka import LIGHT_JVM, Node, new_cluster_id
from delay_plugin.dev.process import Process
from delay_plugin.testing.backends import container_environment
from delay_plugin.testing.broker import Broker, Reader

MANIFESTS = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_ENVIRONMENT = dict(re.findall(r"^ENV (DELAY_PLUGIN_\w+)=(.*)$", DOCKERFILE, re.MULTILINE))


def succeeds(command):
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def compose_services():
    """compose.yaml as Compose understands it."""
    has_plugin = shutil.which("docker") and succeeds(["docker", "compose", "version"])
    compose = ["docker", "compose"] if has_plugin else [need_tool("docker-compose")]
    return json.loads(subprocess.check_output([*compose, "config", "--format", "json"], cwd=ROOT))["services"]


class OnThisMachine:
    """Moves a container's host names, ports and folders to loopback and `folder`."""

    def __init__(self, folder, ports):
        self.folder = folder
        self.ports = {str(port): free_port() for port in ports}

    def __call__(self, text):
        address = rf"(kafka|localhost|0\.0\.0\.0|127\.0\.0\.1|(?<=//)):({'|'.join(self.ports)})\b"
        moved = re.sub(address, lambda match: f"127.0.0.1:{self.ports[match[2]]}", str(text))
        return moved.replace("/var/lib/", f"{self.folder}/")


def start_broker(stack, environment, here):
    """Turn variables into properties as the apache/kafka image does, and start a broker with only those."""
    settings = {name.removeprefix("KAFKA_").lower().replace("_", "."): here(v) for name, v in environment.items()}
    java = [jars.java(), *LIGHT_JVM, "-cp", jars.classpath(jars.kafka_version())]
    node = Node(1, here.folder / "broker", java, {"DIRECT": here.ports["9094"]})
    node.format(settings, ["--cluster-id", new_cluster_id()])
    stack.callback(node.kill)
    node.start()
    return Broker(here("127.0.0.1:9092"))


def test_compose_publishes_only_on_loopback_and_can_scale(compose_services):
    assert {port["host_ip"] for service in compose_services.values() for port in service["ports"]} == {"127.0.0.1"}
    worker = compose_services["worker"]
    assert "container_name" not in worker
    assert [port.get("published") for port in worker["ports"]] == [None]
    assert [(volume.get("source"), volume["target"]) for volume in worker["volumes"]] == [
        (None, IMAGE_ENVIRONMENT["DELAY_PLUGIN_STATE_DIR"])
    ]
    assert compose_services["kafka"]["image"] == f"apache/kafka:{jars.DEFAULT_KAFKA_VERSION}"


def test_the_compose_broker_and_worker_deliver_together(compose_services, tmp_path):
    here = OnThisMachine(tmp_path, [9092, 9093, 9094, 8080])
    service = compose_services["worker"]
    environment = {name: here(value) for name, value in (IMAGE_ENVIRONMENT | service["environment"]).items()}
    health_check = [sys.executable, *map(here, service["healthcheck"]["test"][2:])]
    with ExitStack() as stack:
        broker = start_broker(stack, compose_services["kafka"]["environment"], here)
        worker = Process([*DELAY_PLUGIN, *service["command"]], tmp_path / "worker.log", environment)
        stack.callback(worker.kill)
        wait_for("health", lambda: not worker.alive or succeeds(health_check), every_s=1)
        assert worker.alive, worker.output

        producer = broker.producer()
        producer.produce("delay-in", b"hello", headers={"delay-target": "orders", "delay-for": "500ms"})
        producer.flush(60)
        assert values(stack.enter_context(closing(Reader(broker, "orders"))).take(1)) == [b"hello"]
        assert worker.stop() == 0


def test_the_test_containers_settings_allow_transactions(tmp_path):
    with ExitStack() as stack:
        broker = start_broker(stack, container_environment(9092), OnThisMachine(tmp_path, [9092, 9093, 9094]))
        producer = broker.producer({"transactional.id": "check"})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(broker.create_topic("orders"), b"hello")
        producer.commit_transaction(60)
        assert values(stack.enter_context(closing(Reader(broker, "orders"))).take(1)) == [b"hello"]


def test_the_files_that_the_dockerfile_copies_make_a_working_package(deployment, tmp_path):
    context = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    source, installed = tmp_path / "source", tmp_path / "installed"
    source.mkdir()
    for names in re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE):
        for name in names.split():
            assert name in context
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", installed, source]
    subprocess.run(install, check=True)
    shutil.rmtree(source)

    environment = {"PYTHONPATH": str(installed)}
    where = [sys.executable, "-P", "-c", "import delay_plugin; print(delay_plugin.__file__)"]
    assert subprocess.check_output(where, env=os.environ | environment, text=True).startswith(str(installed))
    deployment.start(env=environment)
    deployment.send(b"hello", ms=100)
    assert values(deployment.read().take(1)) == [b"hello"]


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_the_kubernetes_manifests_fit_the_schema(manifest):
    version = kubernetes_validate.latest_version()
    kubernetes_validate.validate(manifest, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifest | {"spec": manifest["spec"] | {"misspelt": 1}}, version, strict=True)


def test_the_stateful_set_runs_the_image_as_it_is_built():
    (pod,) = (manifest["spec"]["template"]["spec"] for manifest in MANIFESTS if manifest["kind"] == "StatefulSet")
    (container,) = pod["containers"]
    assert {variable["name"] for variable in container["env"]} <= {option.envvar for option in run.params}
    assert {"name": "state", "mountPath": IMAGE_ENVIRONMENT["DELAY_PLUGIN_STATE_DIR"]} in container["volumeMounts"]
    user = pod["securityContext"]["runAsUser"]
    assert user != 0
    assert f"\nUSER {user}:" in DOCKERFILE


def test_actionlint_accepts_the_workflows():
    workflows = list((ROOT / ".github/workflows").iterdir())
    done = subprocess.run([need_tool("actionlint"), *workflows], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
