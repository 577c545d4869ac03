"""WebHDFS secrets: the cluster's token, and the delegation and redirect tokens made from it.

Hadoop's Java client cannot present a plain string. It sends a serialized token, which is four
length-prefixed fields: identifier, password, kind and service. Here the identifier
holds the user name, and the password holds the secret.
"""

import base64
import hashlib
import hmac
import json
import re
import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..common.errors import UsageError

LIFETIME_SECONDS = 24 * 3600
MAX_ISSUED_TOKENS = 100_000
MAX_FIELD_BYTES = 127  # Up to here, Hadoop writes a length as one plain byte.
MAX_USER_BYTES = 100


class Credential(NamedTuple):
    """The secret that a request presents, and the user that it acts as, if it names one."""

    secret: str
    user: str = ""


def secrets_match(actual: str, expected: str) -> bool:
    """Compare `actual` with `expected` in constant time."""
    return hmac.compare_digest(actual.encode(errors="replace"), expected.encode())


class TokenManager:
    """Issues and verifies delegation tokens and redirect tokens.

    Delegation tokens are held in memory, so a restart cancels them all. Redirect tokens are
    stateless: each is an HMAC of its scope and expiry time, keyed by the cluster token.
    """

    def __init__(self, cluster_token: str) -> None:
        self._cluster_token = cluster_token
        self._expiries: dict[bytes, float] = {}  # Oldest first.
        self._lock = threading.Lock()

    def is_valid(self, secret: str) -> bool:
        """Return whether `secret` is the cluster token or an unexpired delegation token."""
        is_unexpired = self._expiries.get(_hash_secret(secret), 0) > time.time()
        return is_unexpired or secrets_match(secret, self._cluster_token)

    def issue_token(self) -> str:
        secret = secrets.token_urlsafe()
        self._extend_expiry(secret)
        return secret

    def sign_redirect(self, scope: Sequence[str], lifetime_seconds: int) -> str:
        """Return a secret that authorizes only the request that `scope` describes."""
        return self._sign_scope(scope, int(time.time()) + lifetime_seconds)

    def verify_redirect(self, secret: str, scope: Sequence[str]) -> bool:
        """Return whether `sign_redirect` made `secret` for `scope`, and it has not expired."""
        match = re.match(r"([0-9]{1,12})\.", secret)
        expiry = int(match[1]) if match else 0
        return expiry > time.time() and secrets_match(secret, self._sign_scope(scope, expiry))

    def _sign_scope(self, scope: Sequence[str], expiry: int) -> str:
        message = json.dumps(["redirect", expiry, *scope]).encode()
        return f"{expiry}.{hmac.digest(self._cluster_token.encode(), message, 'sha256').hex()}"

    def renew_token(self, secret: str) -> float:
        """Extend the lifetime of `secret`, and return its new expiry time."""
        if not self.is_valid(secret):
            raise UsageError(
                "The delegation token has expired or was cancelled. Request a new one."
            )
        return self._extend_expiry(secret)

    def cancel_token(self, secret: str) -> None:
        if secrets_match(secret, self._cluster_token):
            raise UsageError("The cluster token cannot be cancelled.")
        with self._lock:
            self._expiries.pop(_hash_secret(secret), None)

    def _extend_expiry(self, secret: str) -> float:
        """Set the expiry time of `secret`, evicting the oldest token beyond MAX_ISSUED_TOKENS."""
        expiry = time.time() + LIFETIME_SECONDS
        with self._lock:
            self._expiries.pop(_hash_secret(secret), None)
            self._expiries[_hash_secret(secret)] = expiry
            if len(self._expiries) > MAX_ISSUED_TOKENS:
                del self._expiries[next(iter(self._expiries))]
        return expiry


def encode_token(credential: Credential, scheme: str) -> str:
    """Return `credential` in the URL-safe form of Hadoop's Token.encodeToUrlString."""
    return base64.urlsafe_b64encode(_serialize_token(credential, scheme, "")).decode().rstrip("=")


def decode_token(text: str) -> Credential:
    """Parse `text` as a serialized token. Any other text is treated as the secret itself."""
    try:
        identifier, rest = _split_field(base64.urlsafe_b64decode(text + "=="))
        password, rest = _split_field(rest)
        kind, _ = _split_field(rest)
        if kind.endswith(b"WEBHDFS delegation"):
            return Credential(password.decode(), _split_field(identifier[1:])[0].decode())
    except ValueError:
        pass
    return Credential(text)


def build_credentials_file(credential: Credential, scheme: str, services: Iterable[str]) -> bytes:
    """Return a file for $HADOOP_TOKEN_FILE_LOCATION, with a token for each host:port."""
    entries = [
        _encode_field(service.encode()) + _serialize_token(credential, scheme, service)
        for service in services
    ]
    version, secret_keys = b"\0", b"\0"
    return b"HDTS" + version + bytes([len(entries)]) + b"".join(entries) + secret_keys


def _serialize_token(credential: Credential, scheme: str, service: str) -> bytes:
    user = credential.user.encode()
    if len(user) > MAX_USER_BYTES:
        raise UsageError(f"A token's user name may have at most {MAX_USER_BYTES} bytes.")
    # A version and the owner; then no renewer, real user, dates, sequence number or key id.
    identifier = b"\0" + _encode_field(user) + bytes(6)
    kind = b"SWEBHDFS delegation" if scheme == "https" else b"WEBHDFS delegation"
    return b"".join(
        map(_encode_field, (identifier, credential.secret.encode(), kind, service.encode()))
    )


def _encode_field(value: bytes) -> bytes:
    if len(value) > MAX_FIELD_BYTES:
        raise UsageError(f"A token's host and port may have at most {MAX_FIELD_BYTES} bytes.")
    return bytes([len(value)]) + value


def _split_field(data: bytes) -> tuple[bytes, bytes]:
    """Return the first length-prefixed field of `data`, and the remaining bytes."""
    if not data or data[0] > min(MAX_FIELD_BYTES, len(data) - 1):
        raise ValueError("truncated or oversized token field")
    return data[1 : 1 + data[0]], data[1 + data[0] :]


def _hash_secret(secret: str) -> bytes:
    # Looking up the secret itself would take a time that depends on it.
    return hashlib.sha256(secret.encode(errors="replace")).digest()
