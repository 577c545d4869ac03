"""Docker copies the host's proxy variables into containers. Health checks must ignore them."""

import socket
from pathlib import Path

import pytest
import yaml

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


def read_web_checks():
    compose = yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text())
    yield compose["services"]["web"]["healthcheck"]["test"][1:]
    for document in yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes/base/web.yaml").read_text()):
        if template := document["spec"].get("template"):
            [container] = template["spec"]["containers"]
            yield container["readinessProbe"]["exec"]["command"]
            yield container["livenessProbe"]["exec"]["command"]


@pytest.fixture
def closed_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize("command", list(read_web_checks()))
def test_web_check_ignores_http_proxy(cluster, closed_url, command):
    def run_check(url):
        argv = [argument.replace("http://127.0.0.1:50030", url) for argument in command]
        environment = {"http_proxy": closed_url, "no_proxy": "", "NO_PROXY": ""}
        return cluster.run(*argv, env=environment, check=False).returncode

    web_url = cluster.run("howdah", "ui").stdout.decode().partition("/?")[0]
    assert run_check(web_url) == 0
    assert run_check(closed_url) != 0
