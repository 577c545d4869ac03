"""Authentication, and validation of the gateway's listen addresses."""

import datetime
import socket
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from howdah.common.conf.properties import Properties
from howdah.common.errors import UsageError
from howdah.web import tokens
from howdah.web.app import MAX_REQUESTS
from howdah.web.config import WebConfig
from support.clusters.gateway import Gateway, write_site_file
from support.clusters.local import wait_until

ROOT_STATUS = "/webhdfs/v1/?op=GETFILESTATUS"
PAGES = ["/", "/jobtracker.jsp", "/machines.jsp", "/dfshealth.html", "/explorer.html"]


@pytest.mark.parametrize("path", [*PAGES, ROOT_STATUS, "/webhdfs/credentials", "/metrics"])
def test_request_without_credentials_is_rejected(gateway, path):
    url = gateway.url + path
    assert requests.get(url).status_code == 401
    assert requests.get(url, params={"delegation": "é", "key": "é"}).status_code == 401
    assert requests.get(url, auth=(gateway.token, "")).status_code == 401
    assert requests.get(url, headers={"Authorization": "Basic ?"}).status_code == 401


def test_pages_key_authorizes_pages_and_metrics_but_not_webhdfs(gateway):
    browser = requests.Session()
    key = gateway.sign_in_link.partition("key=")[2]
    landing = browser.get(gateway.sign_in_link)
    assert landing.url == f"{gateway.url}/jobtracker.jsp"
    assert "HttpOnly" in landing.history[0].headers["Set-Cookie"]
    assert "default-src 'none'" in landing.headers["Content-Security-Policy"]
    assert browser.get(gateway.storage_url).url == f"{gateway.storage_url}/dfshealth.html"
    assert all(browser.get(gateway.url + page).status_code == 200 for page in PAGES)
    assert not any(browser.post(gateway.url + page).ok for page in PAGES)

    bearer = {"Authorization": f"Bearer {key}"}
    assert requests.get(f"{gateway.url}/metrics", headers=bearer).status_code == 200
    assert browser.get(gateway.url + ROOT_STATUS).status_code == 401
    assert browser.get(gateway.url + ROOT_STATUS, headers=bearer).status_code == 401


def test_metrics_key_authorizes_only_metrics(gateway):
    key = gateway.cluster.run("howdah", "token", "--metrics").stdout.decode().strip()
    options = {"headers": {"Authorization": f"Bearer {key}"}, "params": {"key": key}}
    assert requests.get(f"{gateway.url}/metrics", **options).status_code == 200
    for path in (*PAGES, ROOT_STATUS):
        assert requests.get(gateway.url + path, **options).status_code == 401


@pytest.mark.parametrize(
    ("method", "op"),
    [("GET", "OPEN"), ("GET", "GETFILECHECKSUM"), ("POST", "APPEND"), ("PUT", "CREATE")],
)
def test_redirect_authorizes_only_its_own_request(gateway, remote_path, method, op):
    if op != "CREATE":
        gateway.put_file(remote_path, b"content")
    location = gateway.call_webhdfs(
        method, remote_path, op, allow_redirects=False, token=gateway.token, other=gateway.token
    ).headers["Location"]
    token = parse_qs(urlsplit(location).query)["delegation"][0]
    assert gateway.token not in location + tokens.decode_token(token).secret
    for other_method, url in [
        (method, location.replace(remote_path, f"{remote_path}-other")),
        (method, f"{location}&doas=bob"),
        (method, f"{location}&overwrite=true"),
        ("DELETE", f"{location}&op=DELETE"),
        ("GET", f"{location}&op=GETDELEGATIONTOKEN"),
        ("GET", f"{gateway.url}/metrics?delegation={token}"),
    ]:
        with requests.request(other_method, url, stream=True) as response:
            assert response.status_code == 401
    assert requests.request(method, location).ok


def test_redirect_token_expires():
    issuer = tokens.TokenManager("cluster")
    assert issuer.verify_redirect(issuer.sign_redirect(["a"], 60), ["a"])
    assert not issuer.verify_redirect(issuer.sign_redirect(["a"], -1), ["a"])


def test_fallback_port_is_kept_across_restarts(private_cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        port = other_server.getsockname()[1]
        private_cluster.env |= write_site_file(tmp_path, {"howdah.web.ports": port})
        private_cluster.run("howdah", "start")
        fallback_url = Gateway(private_cluster).url
        private_cluster.run("howdah", "stop")
        assert Gateway(private_cluster).url == fallback_url
        private_cluster.run("howdah", "stop")
    assert Gateway(private_cluster).port == port
    assert requests.get(f"{fallback_url}/healthz").ok


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("LOCALHOST", 200),
        ("[::1]:50070", 200),
        ("example.com", 403),
        ("localhost.example.com:50070", 403),
        ("localhost:1@example.com", 403),
    ],
)
def test_unknown_host_header_is_rejected(gateway, host, status):
    assert (
        gateway.call_webhdfs("GET", "/", "GETFILESTATUS", headers={"Host": host}).status_code
        == status
    )
    assert requests.get(f"{gateway.url}/healthz", headers={"Host": host}).status_code == 200


def test_malformed_request_leaves_no_token_in_the_log(gateway):
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall(f"GET {ROOT_STATUS}&delegation={gateway.token} HTTP/x\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert gateway.token not in (gateway.cluster.home / "logs" / "web.log").read_text()


INVALID_CONFIGS = {
    "every address": ({"listen": "0.0.0.0"}, "without TLS"),
    "published beyond loopback": ({"url": "http://cluster.example.com"}, "without TLS"),
    "one outside address": ({"listen": "192.0.2.1", "url": "http://localhost"}, "without TLS"),
    "a URL with a path": ({"url": "http://localhost/howdah"}, "howdah.web.url must"),
    "a port too large": ({"ports": "80,70000"}, "howdah.web.ports must"),
}


def read_config(settings):
    return WebConfig.read(Properties({f"howdah.web.{name}": v for name, v in settings.items()}))


@pytest.mark.parametrize(("settings", "message"), INVALID_CONFIGS.values(), ids=INVALID_CONFIGS)
def test_invalid_config_is_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        read_config(settings)


def test_wildcard_listen_address_is_allowed_with_loopback_url():
    settings = read_config({"listen": "0.0.0.0", "url": "http://127.0.0.1:50030", "hosts": "web"})
    assert settings.host_names == {"localhost", "127.0.0.1", "::1", "web"}


def write_certificate(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    start, end = datetime.datetime(2000, 1, 1), datetime.datetime(2100, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    (directory / "certificate.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (directory / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return directory / "certificate.pem", directory / "key.pem"


def test_tls_is_served_on_fallback_port(private_cluster, tmp_path):
    certificate, key = write_certificate(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        occupied_port = other_server.getsockname()[1]
        settings = {"ports": occupied_port, "tls.certificate": certificate, "tls.key": key}
        private_cluster.env |= write_site_file(
            tmp_path, {f"howdah.web.{n}": v for n, v in settings.items()}
        )
        private_cluster.run("howdah", "start")
    gateway = Gateway(private_cluster)
    assert gateway.port != occupied_port
    assert gateway.sign_in_link.startswith(f"https://127.0.0.1:{gateway.port}/")

    process = psutil.Process(private_cluster.list_daemons("web")[0]["pid"])
    idle_bytes = process.memory_info().rss
    url, options = f"https://localhost:{gateway.port}", {"verify": str(certificate)}
    file_url = f"{url}/webhdfs/v1/file?delegation={gateway.token}"
    assert requests.put(f"{file_url}&op=CREATE", b"private", **options).status_code == 201
    assert requests.get(f"{file_url}&op=OPEN", **options).content == b"private"
    assert process.memory_info().rss > idle_bytes + (10 << 20), "the server was loaded while idle"
    link = gateway.sign_in_link.replace("127.0.0.1", "localhost")
    assert "Secure" in requests.get(link, allow_redirects=False, **options).headers["Set-Cookie"]


@pytest.mark.slow
def test_request_limit_returns_503_and_shutdown_aborts_uploads(private_cluster):
    private_cluster.run("howdah", "start")
    gateway = Gateway(private_cluster)
    uploads = [
        gateway.start_upload("PUT", f"/open/{number}", "op=CREATE", "Content-Length: 9")
        for number in range(MAX_REQUESTS)
    ]
    assert gateway.call_webhdfs("GET", "/", "GETFILESTATUS").status_code == 503
    uploads.pop().close()
    wait_until(lambda: gateway.call_webhdfs("GET", "/", "GETFILESTATUS").ok)

    process = psutil.Process(private_cluster.list_daemons("web")[0]["pid"])
    process.terminate()
    wait_until(lambda: not private_cluster.list_daemons("web"), timeout_seconds=30)
    assert private_cluster.run_dfs("-test", "-e", "/open", check=False).returncode == 1
    for upload in uploads:
        upload.close()


@given(st.text(max_size=25), st.text(max_size=25), st.sampled_from(["http", "https"]))
def test_token_encoding_round_trips(secret, user, scheme):
    credential = tokens.Credential(secret, user)
    assert tokens.decode_token(tokens.encode_token(credential, scheme)) == credential


@given(st.text() | st.binary(max_size=40).map(bytes.hex))
def test_decode_token_treats_other_text_as_secret(text):
    assert tokens.decode_token(text) == (text, "")


def test_oldest_delegation_token_is_evicted():
    issuer = tokens.TokenManager("cluster")
    issued = [issuer.issue_token() for _ in range(100_001)]
    assert [issuer.is_valid(issued[index]) for index in (0, 1, -1)] == [False, True, True]


def test_delegation_token_expires(monkeypatch):
    monkeypatch.setattr(tokens, "LIFETIME_SECONDS", -1)
    issuer = tokens.TokenManager("cluster")
    assert not issuer.is_valid(issuer.issue_token())
    assert issuer.is_valid("cluster")
