"""A blocking interface to one WebHDFS request, for operations on worker threads."""

import asyncio
import re
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode

from aiohttp import web

from ...common import paths
from ...common.errors import UsageError
from .. import tokens
from ..gateway import Gateway
from ..tokens import Credential

PREFIX = "/webhdfs/v1"
BATCH_BYTES = 2 << 20
MAX_INTEGER = 2**63 - 1
REDIRECT_LIFETIME_SECONDS = 3600
# Clients append others to a redirect URL, such as offset and user.name.
SIGNED_PARAMETERS = ("op", "doas", "overwrite", "createflag", "permission")
# A redirect URL repeats only these. Any other parameter is unused, and may hold a secret.
REDIRECTED_PARAMETERS = frozenset(
    {*SIGNED_PARAMETERS, "offset", "length", "createparent", "replication", "blocksize"}
)

Json = dict[str, Any]
Reply = Json | web.StreamResponse | None
Result = TypeVar("Result")


class WebHdfsRequest:
    """An authenticated request: its path, its parameters and a file system for its user.

    It is created on the event loop and used on a worker thread. Methods that read the body or write
    the response submit coroutines to the loop. A malformed parameter raises UsageError.
    """

    def __init__(self, request: web.Request, gateway: Gateway, credential: Credential) -> None:
        self.request = request
        self.gateway = gateway
        self.is_response_started = False
        self._loop = asyncio.get_running_loop()
        self._parameters = get_parameters(request)
        user = self.get_parameter("doas") or credential.user or self.get_parameter("user.name")
        self.credential = Credential(credential.secret, user or gateway.connection.user)
        self.files = gateway.files.as_user(self.credential.user)
        self.path = _parse_path(request)

    def get_parameter(self, name: str) -> str:
        return self._parameters.get(name, "")

    def get_required(self, name: str) -> str:
        if not self.get_parameter(name):
            raise UsageError(f"The parameter {name} is missing.")
        return self.get_parameter(name)

    def get_boolean(self, name: str, default: bool = False) -> bool:
        text = self._get_validated(name, "(?i)true|false", "true or false")
        return text.lower() == "true" if text else default

    def get_integer(self, name: str, *, minimum: int = 0, maximum: int = MAX_INTEGER) -> int | None:
        """Return the parameter `name`, from `minimum` to `maximum`, or None if it is absent."""
        expected = f"an integer from {minimum} to {maximum}"
        if not (text := self._get_validated(name, "-?[0-9]{1,19}", expected)):
            return None
        if not minimum <= int(text) <= maximum:
            raise UsageError(f"The parameter {name} must be {expected}, not {text}.")
        return int(text)

    def get_required_integer(self, name: str) -> int:
        if (number := self.get_integer(name)) is None:
            raise UsageError(f"The parameter {name} is missing.")
        return number

    def get_permission(self) -> int | None:
        text = self._get_validated("permission", "0*1?[0-7]{1,3}", "octal, from 0 to 1777")
        return int(text, 8) if text else None

    def _get_validated(self, name: str, pattern: str, expected: str) -> str:
        """Return the parameter `name` if it matches `pattern`, which `expected` describes."""
        text = self.get_parameter(name)
        if text in ("", "null"):  # The Java client sends "null" for an absent value.
            return ""
        if not re.fullmatch(pattern, text):
            raise UsageError(f"The parameter {name} must be {expected}, not {text!r}.")
        return text

    def build_data_url(self) -> str:
        """Return the URL of the second step, with a token that authorizes only that request."""
        # fsspec sends every buffer of a file to one APPEND location.
        is_reused = self.get_parameter("op").upper() == "APPEND"
        user = self.credential.user
        secret = self.gateway.tokens.sign_redirect(
            get_redirect_scope(self.request, user),
            tokens.LIFETIME_SECONDS if is_reused else REDIRECT_LIFETIME_SECONDS,
        )
        query = {
            **{
                name: text
                for name, text in self._parameters.items()
                if name in REDIRECTED_PARAMETERS
            },
            "data": "true",
            "delegation": tokens.encode_token(Credential(secret, user), self.request.scheme),
            "user.name": user,
        }
        origin = f"{self.request.scheme}://{self.request.host}"
        return f"{origin}{PREFIX}{quote(self.path)}?{urlencode(query)}"

    def read_body(self) -> Iterator[bytes]:
        """Yield the request body in chunks. Raise if the client disconnects before its end."""
        if self.request.headers.get("Expect", "").lower() == "100-continue":
            self._run_coroutine(self._send_continue())
        # Thread switches are slow, so read in batches and prefetch the next one.
        next_batch = self._submit_coroutine(self._read_batch())
        try:
            while batch := next_batch.result():
                next_batch = self._submit_coroutine(self._read_batch())
                yield from batch
        finally:
            next_batch.cancel()

    def stream_response(
        self, response: web.StreamResponse, chunks: Iterator[bytes]
    ) -> web.StreamResponse:
        """Send `response` with `chunks` as its body, and return it."""
        chunk = next(chunks, b"")  # An error here can still set the HTTP status.
        self.is_response_started = True
        self._run_coroutine(response.prepare(self.request))
        while chunk:
            self._run_coroutine(response.write(chunk))
            chunk = next(chunks, b"")
        return response

    async def _send_continue(self) -> None:
        if transport := self.request.transport:
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _read_batch(self) -> list[bytes]:
        batch, size = [], 0
        while size < BATCH_BYTES and (chunk := await self.request.content.readany()):
            batch.append(chunk)
            size += len(chunk)
        return batch

    def _submit_coroutine(self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return self._submit_coroutine(coroutine).result()


def get_parameters(request: web.Request) -> dict[str, str]:
    """Return the query of `request`, with lower-case names. The last repeated value is used."""
    return {name.lower(): value for name, value in request.query.items()}


def get_redirect_scope(request: web.Request, user: str) -> list[str]:
    """Return the values of `request` that a redirect token for `user` is bound to."""
    parameters = get_parameters(request)
    return [user, _parse_path(request), *(parameters.get(name, "") for name in SIGNED_PARAMETERS)]


def _parse_path(request: web.Request) -> str:
    return paths.make_absolute(unquote(request.rel_url.raw_path.removeprefix(PREFIX)), "/")
