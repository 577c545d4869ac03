"""The web gateway's configuration."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from ..common.conf import keys
from ..common.conf.properties import Properties
from ..common.errors import UsageError

DEFAULT_PORTS = keys.DEFAULTS[keys.WEB_PORTS]
ALL_ADDRESSES = ("0.0.0.0", "::")
LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})


@dataclass(frozen=True)
class WebConfig:
    """The gateway's addresses, host names and TLS files, from the howdah.web.* properties."""

    listen: str
    ports: list[int]  # / redirects to the job list on the first, and to storage on the others.
    published_url: str
    host_names: frozenset[str]  # The allowed values of the Host header.
    certificate: str
    private_key: str

    @classmethod
    def read(cls, properties: Properties) -> Self:
        """Parse `properties`. Raise UsageError for a non-loopback address without TLS."""
        listen = properties.get_trimmed(keys.WEB_LISTEN)
        url = properties.get_trimmed(keys.WEB_URL).rstrip("/")
        published_host = _parse_host(url) if url else listen
        certificate = properties.get_trimmed(keys.WEB_TLS_CERTIFICATE)
        # A container must listen on all its addresses, so only the published host is checked.
        hosts = [published_host] if listen in ALL_ADDRESSES else [published_host, listen]
        exposed_hosts = [host for host in hosts if not _is_loopback(host)]
        if exposed_hosts and not certificate:
            raise UsageError(
                f"The web gateway would be reached at {exposed_hosts[0]} without TLS, so its token "
                "would cross the network unencrypted. Set howdah.web.tls.certificate and "
                "howdah.web.tls.key, or keep the gateway on 127.0.0.1."
            )
        extra_host_names = properties.get(keys.WEB_HOSTS, "").lower().replace(",", " ").split()
        return cls(
            listen=listen,
            ports=_parse_ports(properties.get_trimmed(keys.WEB_PORTS)),
            published_url=url,
            host_names=LOOPBACK_NAMES | {published_host.lower(), *extra_host_names},
            certificate=certificate,
            private_key=properties.get_trimmed(keys.WEB_TLS_KEY),
        )

    def build_url(self, port: int) -> str:
        """Return the URL at which a client on this machine reaches `port`."""
        # Not "localhost": another user could listen on the same port of ::1 and receive keys.
        host = "127.0.0.1" if self.listen in ALL_ADDRESSES else self.listen
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _parse_host(url: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?", url):
        raise UsageError(f"howdah.web.url must look like https://host:50030, not {url!r}.")
    return urlsplit(url).hostname or ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _parse_ports(text: str) -> list[int]:
    ports = [port.strip() for port in text.split(",")]
    if not all(re.fullmatch("[0-9]{1,5}", port) and int(port) < 65536 for port in ports):
        raise UsageError(f"howdah.web.ports must look like {DEFAULT_PORTS}, not {text!r}.")
    return [int(port) for port in ports]
