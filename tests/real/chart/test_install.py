"""The chart and the sidecar, on a real API server with its own controllers, under the `restricted` level."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import yaml

from tests.deploy.tools import CHART, DEPLOY, find, manifests_of
from tests.real.chart import node
from tests.real.kubernetes import Cluster, Refused

NAME = "a2a-gateway"
# A bare cluster does not define these kinds.
WITHOUT_CUSTOM_KINDS = {name: {"enabled": False} for name in ("httpRoute", "serviceMonitor", "prometheusRule")}
NO_SCOPES = {"agents": {"more": {"url": "http://more/"}}}  # wrong by a rule that no schema holds


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as it, it.controllers("deployment", "replicaset", "job"):
        yield it


class Namespace:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.name = cluster.namespace(f"test-{secrets.token_hex(4)}")
        self.job_output = ""

    def _path(self, kind):
        return f"{'/apis/apps/v1' if kind == 'deployments' else '/api/v1'}/namespaces/{self.name}/{kind}"

    def create(self, kind, manifest):
        return self.cluster.request("POST", f"{self._path(kind)}?fieldValidation=Strict", manifest)

    def list(self, kind, query=""):
        return self.cluster.request("GET", f"{self._path(kind)}?{query}")["items"]

    def install(self, example, **values):
        files = ["--values", DEPLOY / f"helm/examples/{example}.yaml", "--values", "-"]
        arguments = ["upgrade", "--install", NAME, CHART, "--namespace", self.name, "--timeout", "120s", *files]
        with ThreadPoolExecutor(1) as pool:
            helm = pool.submit(self.cluster.helm, *arguments, input=yaml.safe_dump(WITHOUT_CUSTOM_KINDS | values))
            while not wait([helm], 0.2).done:
                self.job_output += node.finish_jobs(self.cluster, self.name, self.folder)
        return helm.result()

    def admitted_pod(self):
        """The pod that the Deployment's controllers have made, which shows that admission let it in."""
        deadline = time.monotonic() + 60
        while not (pods := self.list("pods", "labelSelector=!job-name")):
            assert time.monotonic() < deadline, [event["message"] for event in self.list("events")]
            time.sleep(0.2)
        return pods[0]

    def config(self):
        return next(it["data"]["config.yaml"] for it in self.list("configmaps") if it["metadata"]["name"] == NAME)


@pytest.fixture
def namespace(cluster, tmp_path):
    return Namespace(cluster, tmp_path)


@pytest.mark.parametrize("example", sorted(path.stem for path in DEPLOY.glob("helm/examples/*")))
def test_an_example_installs_and_its_pod_is_admitted(namespace, example):
    output = namespace.install(example)
    assert "STATUS: deployed" in output
    assert "violate" not in output
    assert "is valid" in namespace.job_output
    assert namespace.admitted_pod()["spec"]["serviceAccountName"] == NAME


def test_the_store_key_that_an_install_makes_outlives_an_upgrade(namespace):
    def key():
        return next(it["data"] for it in namespace.list("secrets") if it["metadata"]["name"] == f"{NAME}-store-key")

    namespace.install("production")
    first = key()
    namespace.install("production", config={"log": {"level": "warning"}})
    assert key() == first
    assert yaml.safe_load(namespace.config())["store_key"] == {"file": "/etc/a2a-gateway-store-key/key"}


def test_a_store_key_is_made_for_a_namespace_that_is_yet_to_be_created(cluster):
    files = ["--values", DEPLOY / "helm/examples/production.yaml", "--values", "-"]
    arguments = ["install", NAME, CHART, "--namespace", "new", "--create-namespace", "--dry-run=server", *files]
    assert f"name: {NAME}-store-key" in cluster.helm(*arguments, input=yaml.safe_dump(WITHOUT_CUSTOM_KINDS))


def test_a_wrong_configuration_is_not_installed(namespace):
    with pytest.raises(Refused, match=f"{NAME}-validate"):
        namespace.install("single", config=NO_SCOPES)
    assert "agents.more.scopes" in namespace.job_output
    assert namespace.list("deployments") == []


def test_a_wrong_upgrade_changes_nothing_and_the_mended_one_passes(namespace):
    namespace.install("single")
    before = namespace.config()
    with pytest.raises(Refused, match=f"{NAME}-validate"):
        namespace.install("single", config=NO_SCOPES)
    assert namespace.config() == before
    namespace.install("single", config={"agents": {"more": {"url": "http://more/", "scopes": []}}})
    assert "http://more/" in namespace.config()


def test_the_optional_parts_install_together(cluster, namespace):
    cluster.service_account(namespace.name, "mine")
    cluster.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 9})
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    namespace.install(
        "production",
        config={"grpc": {"listen": "0.0.0.0:50051"}},
        serviceAccount={"create": False, "name": "mine", "automountToken": True},
        priorityClassName="high",
        initContainers=[{"name": "fetch", "image": "fetcher", "securityContext": restricted}],
        extraVolumes=[{"name": "fetched", "emptyDir": {}}],
        extraVolumeMounts=[{"name": "fetched", "mountPath": "/fetched"}],
        networkPolicy={"callers": [{"podSelector": {}}], "egress": [{"to": [{"podSelector": {}}]}]},
    )
    pod = namespace.admitted_pod()["spec"]
    assert (pod["serviceAccountName"], pod["priority"], pod["initContainers"][0]["name"]) == ("mine", 9, "fetch")
    mounted = {mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]}
    assert {"/fetched", "/var/run/secrets/kubernetes.io/serviceaccount"} <= mounted
    assert {it["metadata"]["name"] for it in namespace.list("serviceaccounts")} == {"default", "mine"}
    assert 50051 in {port["port"] for service in namespace.list("services") for port in service["spec"]["ports"]}
    cluster.request("GET", f"/apis/networking.k8s.io/v1/namespaces/{namespace.name}/networkpolicies/{NAME}")


def test_the_pod_finds_the_teams_agents_and_the_hooks_code(cluster, namespace, tmp_path):
    for team in ("sales", "support"):
        agents = {team: {"url": f"http://{team}/", "scopes": [], "hooks": [{"use": "guards:Pass"}]}}
        namespace.create("configmaps", {"metadata": {"name": team}, "data": {"agents.yaml": yaml.safe_dump(agents)}})
    code = "class Pass:\n    async def on_call(self, call):\n        pass\n"
    namespace.install(
        "single",
        config={"default_agent": "sales"},
        agentConfigMaps=["sales", "support", "not-made-yet"],
        hookModules={"guards": code},
    )
    pod = namespace.admitted_pod()
    done = node.run(cluster, pod, tmp_path, ["-m", "gateway", "validate", "--config", "/etc/a2a-gateway/config.yaml"])
    assert done.returncode == 0, done.stdout
    assert "3 agents" in done.stdout
    assert node.run(cluster, pod, tmp_path / "again", ["-c", "from guards import Pass"]).returncode == 0


def test_the_sidecars_pod_is_admitted(namespace):
    for manifest in manifests_of("sidecar"):
        namespace.create(f"{manifest['kind'].lower()}s", manifest)
    assert namespace.admitted_pod()["spec"]["initContainers"][0]["restartPolicy"] == "Always"


def test_the_namespace_refuses_a_pod_that_is_not_restricted(namespace):
    pod = find(manifests_of("sidecar"), "Deployment")["spec"]["template"]["spec"]
    del pod["containers"][0]["securityContext"]
    with pytest.raises(Refused, match="violates PodSecurity"):
        namespace.create("pods", {"metadata": {"name": "agent"}, "spec": pod})
