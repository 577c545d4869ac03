import re
import shutil
from collections import defaultdict

import kubernetes_validate
import pytest
import yaml

from support.clusters.kubernetes import start_node
from support.clusters.local import LocalCluster, wait_until
from support.clusters.remote import TOOL_CACHE, RemoteCluster
from support.fixtures.gated_job import MAPPER, GatedJob
from support.fixtures.install import CHECKOUT, run_command

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
KUBERNETES = "1.33"
WORKERS = ("worker-0", "worker-1", "worker-2")
# The workers ask for more cores and memory than one small machine has.
SMALL_REQUESTS = """\
patches:
  - target: { kind: StatefulSet }
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/resources/requests
        value: { cpu: 10m, memory: 10Mi }
"""


@pytest.fixture
def manifests(tmp_path):
    ignored = shutil.ignore_patterns("cluster")
    directory = shutil.copytree(
        CHECKOUT / "deploy/kubernetes", tmp_path / "manifests", ignore=ignored
    )
    masters = ["--namenode", "namenode", "--jobtracker", "jobtracker"]
    LocalCluster(tmp_path / "home").run("howdah", "init", directory / "cluster", *masters)
    return directory


def render_resources(directory):
    """Return the resources of the kustomization in `directory`, validated against the schema."""
    kubectl = shutil.which("kubectl", path=TOOL_CACHE / "tools/bin") or shutil.which("kubectl")
    if not kubectl:
        pytest.skip("kubectl is not installed: run .ci/install-tools")
    resources = list(yaml.safe_load_all(run_command(kubectl, "kustomize", directory)))
    for resource in resources:
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)
    return resources


def test_manifests_match_schema(manifests):
    resources = render_resources(manifests)
    [secret] = [resource for resource in resources if resource["kind"] == "Secret"]
    assert set(secret["data"]) == {"core-site.xml", "credentials.pem"}
    sets = [resource["spec"] for resource in resources if resource["kind"] == "StatefulSet"]
    assert len(sets) == 4
    for spec in sets:
        pod = spec["template"]["spec"]
        [container] = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        claims = {claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", [])}
        assert {mount["name"] for mount in container["volumeMounts"]} == {*volumes, *claims}
        assert volumes["configuration"]["secret"]["secretName"] == secret["metadata"]["name"]
        assert container["readinessProbe"]["exec"] == container["livenessProbe"]["exec"]


def write_failover_configuration(manifests):
    """Run the `howdah init` command in the overlay's comment, and return the overlay."""
    overlay = manifests / "failover"
    comment = (overlay / "kustomization.yaml").read_text().partition("# kubectl")[0]
    program, command, _directory, *options = re.sub(r"[#\\]", "", comment).split()
    LocalCluster(manifests / "home").run(program, command, overlay / "cluster", *options)
    return overlay


def list_mounted_files(pod, secrets):
    """Return the path of each file that the container of `pod` gets from `secrets`."""
    volumes, paths = {volume["name"]: volume for volume in pod["volumes"]}, set()
    for mount in pod["containers"][0]["volumeMounts"]:
        volume = volumes.get(mount["name"], {})
        assert not {"secret", "projected"} <= set(volume)
        sources = [source["secret"] for source in volume.get("projected", {}).get("sources", [])]
        sources += [{"name": volume["secret"]["secretName"]}] if "secret" in volume else []
        for source in sources:
            keys = secrets[source["name"]]
            for item in source.get("items") or [{"key": key, "path": key} for key in keys]:
                assert item["key"] in keys
                paths.add(f"{mount['mountPath']}/{item['path']}")
    return paths


def test_failover_overlay_has_configured_addresses_and_certificates(manifests):
    overlay = write_failover_configuration(manifests)
    by_kind = defaultdict(dict)
    for resource in render_resources(overlay):
        by_kind[resource["kind"]][resource["metadata"]["name"]] = resource
    secrets = {name: secret["data"] for name, secret in by_kind["Secret"].items()}
    sets = {name: resource["spec"] for name, resource in by_kind["StatefulSet"].items()}
    pods = {name: spec["template"]["spec"] for name, spec in sets.items()}
    files = {name: list_mounted_files(pod, secrets) for name, pod in pods.items()}
    site_xml = (overlay / "cluster/core-site.xml").read_text()

    for name, replica_count in {"namenode": 2, "jobtracker": 2, "etcd": 3}.items():
        assert sets[name]["replicas"] == replica_count
        [container] = pods[name]["containers"]
        assert "POD_NAME" in {variable["name"] for variable in container["env"]}
        for pod_name in (f"{name}-{index}" for index in range(replica_count)):
            argv = " ".join(container.get("command") or container["args"])
            argv = argv.replace("$(POD_NAME)", pod_name)
            assert f"{pod_name}.{name}" in argv
            assert f"{pod_name}.{name}:" in site_xml
            assert set(re.findall(r"-file=(\S+)", argv)) <= files[name]
    common_files = {"/etc/howdah/core-site.xml", "/etc/howdah/credentials.pem"}
    client_files = {f"/etc/howdah/etcd/{name}.pem" for name in ("ca", "client", "client-key")}
    assert files["worker"] == files["web"] == common_files
    assert files["namenode"] == files["jobtracker"] == common_files | client_files


def test_job_survives_pod_restarts_with_new_addresses(manifests, source, wheel, tmp_path):
    with open(manifests / "kustomization.yaml", "a") as kustomization:
        kustomization.write(SMALL_REQUESTS)
    with start_node(source, wheel, tmp_path / "node") as node:
        node.add_volumes(5)
        node.run_kubectl("apply", "--kustomize", manifests)
        node.wait_for_pods(6)
        node.run_kubectl("exec", "jobtracker-0", "--", "howdah", "doctor")
        client = RemoteCluster(tmp_path, [*node.command, "exec", "--stdin", "web-0", "--"])
        client.run("tee", "mapper.sh", input=MAPPER.encode())
        wait_until(lambda: client.has_workers(3))

        with GatedJob(client, tmp_path, "/data/gate") as job:
            waiting = ["exec", "worker-0", "--", "find", "/data", "-path", "/data/gate/*"]
            wait_until(lambda: node.run_kubectl(*waiting))
            node.run_kubectl("delete", "pod", "namenode-0", "jobtracker-0", "worker-0")
            node.wait_for_pods(6)
            for pod in WORKERS:
                node.run_kubectl("exec", pod, "--", "install", "-D", "/dev/null", "/data/gate/open")
            job.check_output()

        node.run_kubectl("delete", "pod", "--all")
        node.wait_for_pods(6)
        wait_until(lambda: client.has_workers(3))
        job.check_output()
        assert client.run_dfs("-cat", "/words").stdout == job.text
