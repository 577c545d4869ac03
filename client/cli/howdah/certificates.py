"""Generates the cluster's credentials, and etcd's certificate authority and certificates."""

import datetime
import ipaddress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ....common.cluster import credentials

CLIENT_AND_SERVER = x509.ExtendedKeyUsage(
    [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
)


class KeyPair(NamedTuple):
    """A certificate and its private key, in PEM format."""

    certificate: bytes
    key: bytes


def generate_credentials() -> bytes:
    """Return a new self-signed certificate and its private key, in PEM format."""
    host_names = _make_host_names(credentials.COMMON_NAME)
    return b"".join(_generate_pair(credentials.COMMON_NAME, [host_names, CLIENT_AND_SERVER]))


def generate_authority() -> KeyPair:
    return _generate_pair("Howdah etcd CA", [x509.BasicConstraints(ca=True, path_length=0)])


def issue_client_certificate(authority: KeyPair) -> KeyPair:
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    return _generate_pair("howdah", [usage], authority)


def issue_member_certificate(authority: KeyPair, host: str) -> KeyPair:
    """Return the pair with which the etcd member on `host` serves, and connects to its peers."""
    return _generate_pair("etcd member", [_make_host_names(host), CLIENT_AND_SERVER], authority)


def is_issued_for_host(certificate_pem: bytes, host: str) -> bool:
    extensions = x509.load_pem_x509_certificate(certificate_pem).extensions
    return _make_host_names(host) in (extension.value for extension in extensions)


def _make_host_names(host: str) -> x509.SubjectAlternativeName:
    try:
        return x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host.strip("[]")))])
    except ValueError:
        return x509.SubjectAlternativeName([x509.DNSName(host)])


def _generate_pair(
    common_name: str, extensions: list[x509.ExtensionType], authority: KeyPair | None = None
) -> KeyPair:
    """Return a new key, and a certificate that `authority` signs, or else that key itself."""
    key = signing_key = ec.generate_private_key(ec.SECP256R1())
    subject = issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    if authority:
        issuer = x509.load_pem_x509_certificate(authority.certificate).subject
        authority_key = serialization.load_pem_private_key(authority.key, None)
        if not isinstance(authority_key, ec.EllipticCurvePrivateKey):
            raise ValueError("it is not an elliptic-curve key")
        signing_key = authority_key
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        # Neither a wrong clock nor a forgotten date should take a cluster down.
        .not_valid_before(datetime.datetime(1970, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31, 23, 59, 59))
    )
    for extension in extensions:
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    pem = serialization.Encoding.PEM
    return KeyPair(
        builder.sign(signing_key, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
