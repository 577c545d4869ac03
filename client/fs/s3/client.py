"""Requests to one bucket: botocore's client, with retries and errors as `OSError`."""

import base64
import errno
import hashlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from ....common.conf import keys
from ....common.errors import HowdahError, StoreUnreachableError, make_file_error
from . import settings as s3_settings
from .settings import BucketSettings

THREAD_COUNT = 16
MAX_DELETE_KEYS = 1000  # S3's limit for one request.
MAX_BACKOFF_SECONDS = 10
KEY_RENEWAL_SECONDS = 120  # How long before their expiry a job's temporary keys are replaced.
THROTTLING_CODES = ("SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded")
TRANSIENT_CODES = (
    *("RequestTimeout", "InternalError", "OperationAborted", "ConditionalRequestConflict"),
    *("BadDigest", "IncompleteBody"),
)
CREDENTIALS_HINT = (
    "Set fs.s3a.access.key and fs.s3a.secret.key, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
    "or AWS_PROFILE. For a public bucket, set "
    "fs.s3a.aws.credentials.provider=org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"
)

Item = TypeVar("Item")
Result = TypeVar("Result")
Response = dict[str, Any]


class PreconditionFailedError(OSError):
    """A request's If-Match or If-None-Match condition was false."""


class S3Client:
    """Sends requests to the bucket of `settings`. It is thread-safe, and survives a fork."""

    def __init__(self, settings: BucketSettings) -> None:
        self.settings = settings
        self.bucket = settings.bucket
        self.uri = f"s3a://{self.bucket}"
        self.before_request: Callable[[], None] = lambda: None  # It may block or raise.
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._client: Any = None
        self._renewal_time = float("inf")
        self._threads = ThreadPoolExecutor(THREAD_COUNT, "s3")

    def call(self, operation: str, **parameters: Any) -> Response:
        """Send the botocore `operation` with `parameters`, and return its response."""
        return self.call_and_read(operation, lambda response: response, **parameters)

    def call_and_read(
        self, operation: str, read_response: Callable[[Response], Result], **parameters: Any
    ) -> Result:
        """Send `operation`, and return the result of `read_response`. A retry repeats both."""
        from botocore import exceptions
        from urllib3.exceptions import HTTPError

        path = "/" + parameters.get("Key", parameters.get("Prefix", ""))
        if self.settings.get_bool(keys.S3_REQUESTER_PAYS):
            parameters["RequestPayer"] = "requester"
        failure_counts = {keys.S3_RETRY_LIMIT: 0, keys.S3_THROTTLE_LIMIT: 0}
        while True:
            if "Body" in parameters:
                parameters["Body"].seek(0)
            try:
                method = getattr(self._get_client(), operation)
                self.before_request()
                return read_response(method(Bucket=self.bucket, **parameters))
            except exceptions.ClientError as cause:
                error, limit_name = self._translate_response(cause.response, path)
            except exceptions.SSLError as cause:
                if "CERTIFICATE_VERIFY_FAILED" in str(cause) or "WRONG_VERSION" in str(cause):
                    raise HowdahError(
                        f"{cause}. Check fs.s3a.endpoint, fs.s3a.connection.ssl.enabled and "
                        "AWS_CA_BUNDLE."
                    ) from None
                error, limit_name = self._make_unreachable_error(cause), keys.S3_RETRY_LIMIT
            except (
                exceptions.ConnectionError,
                exceptions.HTTPClientError,
                exceptions.IncompleteReadError,
                HTTPError,
            ) as cause:
                error, limit_name = self._make_unreachable_error(cause), keys.S3_RETRY_LIMIT
            except exceptions.NoCredentialsError:
                reason = f"No AWS credentials for {self.uri}. {CREDENTIALS_HINT}"
                raise make_file_error(errno.EACCES, path, reason) from None
            except exceptions.BotoCoreError as cause:
                raise HowdahError(f"Cannot access {self.uri}: {cause}") from None
            if not limit_name or failure_counts[limit_name] >= self.settings.get_int(limit_name):
                raise error
            self.wait_before_retry(failure_counts[limit_name])
            failure_counts[limit_name] += 1

    def wait_before_retry(self, retry_count: int) -> None:
        """Sleep for an exponential backoff with jitter, after `retry_count` earlier retries."""
        seconds = self.settings.get_seconds(keys.S3_RETRY_INTERVAL) * 2 ** min(retry_count, 20)
        time.sleep(min(seconds, MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1))

    def find_object(self, key: str) -> Response | None:
        """Return the metadata of the object `key`, or None if it does not exist."""
        try:
            return self.call("head_object", Key=key)
        except FileNotFoundError:
            return None

    def list_pages(self, prefix: str, **parameters: Any) -> Iterator[Response]:
        """Yield each page of the listing of `prefix`."""
        parameters.setdefault("MaxKeys", self.settings.get_int(keys.S3_PAGE_SIZE))
        while True:
            yield (page := self.call("list_objects_v2", Prefix=prefix, **parameters))
            if not page.get("IsTruncated"):
                return
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    def list_objects(self, prefix: str, **parameters: Any) -> Iterator[Response]:
        """Yield every object whose key starts with `prefix`, including directory markers."""
        for page in self.list_pages(prefix, **parameters):
            yield from page.get("Contents", ())

    def delete_objects(
        self, object_keys: Iterable[str], etags: Mapping[str, str] | None = None
    ) -> None:
        """Delete `object_keys`, which need not exist, in batches.

        With `etags`, by key, an object that no longer has its ETag is kept.
        """

        def delete_object(key: str) -> None:
            if not etags:
                self.call("delete_object", Key=key)
                return
            with suppress(PreconditionFailedError, FileNotFoundError):
                self.call("delete_object", Key=key, IfMatch=etags[key])

        objects = []
        for key in object_keys:
            if key.isprintable() and self.settings.get_bool(keys.S3_MULTI_DELETE):
                objects.append({"Key": key, "ETag": etags[key]} if etags else {"Key": key})
            else:  # A batch is XML, which cannot contain most control characters.
                delete_object(key)
        for start in range(0, len(objects), MAX_DELETE_KEYS):
            batch = objects[start : start + MAX_DELETE_KEYS]
            response = self.call("delete_objects", Delete={"Objects": batch, "Quiet": True})
            for failure in response.get("Errors", ()):  # This retries it, or raises the cause.
                delete_object(failure["Key"])

    def submit(self, function: Callable[..., Result], *args: Any) -> Future[Result]:
        """Run `function` in the thread pool. It must not wait for other work in that pool."""
        if self._pid != os.getpid():
            self._reset()
        return self._threads.submit(function, *args)

    def close(self) -> None:
        """Close the connections. A later request opens new ones."""
        client, threads, pid = self._client, self._threads, self._pid
        self._reset()
        if pid == os.getpid():
            threads.shutdown(wait=False)
            if client:
                client.close()

    def _get_client(self) -> Any:
        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            if self._client is None or time.time() >= self._renewal_time:
                self._client = self._create_client()
            return self._client

    def _create_client(self) -> Any:
        from botocore import UNSIGNED
        from botocore.config import Config

        settings = self.settings
        session = s3_settings.create_session(settings)
        session.register_component("data_loader", get_model_loader())
        # Not every store accepts the newer checksums. Uploads carry Content-MD5 instead.
        session.set_config_variable("request_checksum_calculation", "when_required")
        session.set_config_variable("response_checksum_validation", "when_required")
        access_keys = s3_settings.get_explicit_keys(settings)
        self._renewal_time = float("inf")
        if expiry := settings.get_int(keys.S3_KEY_EXPIRY):
            if time.time() < expiry - KEY_RENEWAL_SECONDS:
                self._renewal_time = expiry - KEY_RENEWAL_SECONDS
            elif session.get_credentials():  # botocore renews these by itself.
                access_keys = None
        is_anonymous = (
            not access_keys
            and s3_settings.is_anonymous_allowed(settings)
            and not s3_settings.find_credentials(settings, session)
        )
        s3_options: dict[str, object] = {"payload_signing_enabled": False}
        if settings.get_bool(keys.S3_PATH_STYLE):
            s3_options["addressing_style"] = "path"
        proxy_url = settings.get_proxy_url()
        config = Config(
            signature_version=UNSIGNED if is_anonymous else "s3v4",
            s3=s3_options,
            retries={"total_max_attempts": 1},  # Its retries would not cover a response's body.
            connect_timeout=settings.get_seconds(keys.S3_CONNECT_TIMEOUT) or None,
            read_timeout=settings.get_seconds(keys.S3_READ_TIMEOUT) or None,
            max_pool_connections=4 * THREAD_COUNT,
            proxies={"http": proxy_url, "https": proxy_url} if proxy_url else None,
        )
        access_key, secret_key, token = access_keys or (None, None, None)
        try:
            client = session.create_client(
                "s3",
                region_name=s3_settings.get_region(settings, session) or None,
                endpoint_url=settings.get_endpoint_url(),
                aws_access_key_id=access_key,
                aws_secret_access_key=secret_key,
                aws_session_token=token or None,
                config=config,
            )
        except ValueError as error:
            raise HowdahError(f"{error}. Check fs.s3a.endpoint and its region.") from None
        client.meta.events.register("before-call.s3.DeleteObjects", _add_content_md5)
        return client

    def _make_unreachable_error(self, cause: Exception) -> OSError:
        return StoreUnreachableError(
            f"Cannot reach {self.uri}: {str(cause).rstrip('.')}. "
            "Check the network, and fs.s3a.endpoint or AWS_ENDPOINT_URL."
        )

    def _translate_response(self, response: Response, path: str) -> tuple[OSError, str | None]:
        """Return the error for `response`, and the property that limits its retries, if any."""
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code, message = (response.get("Error", {}).get(name) or "" for name in ("Code", "Message"))
        detail = f"{message.rstrip('.')} ({code})"
        if code == "NoSuchBucket":  # Not ENOENT, after which a caller would create the path.
            reason = f"The bucket {self.bucket} does not exist. Check its name and fs.s3a.endpoint"
            return OSError(errno.ENODEV, reason), None
        if status == 404:
            return make_file_error(errno.ENOENT, path), None
        if status == 412:
            return PreconditionFailedError(errno.ESTALE, detail, path), None
        if status in (401, 403):
            reason = f"Access to {self.uri}{path} was denied: {detail}. Check the credentials"
            return OSError(errno.EACCES, reason), None
        error = OSError(errno.EIO, f"The request for {self.uri}{path} failed: {detail}")
        if status in (429, 503) or code in THROTTLING_CODES:
            return error, keys.S3_THROTTLE_LIMIT
        is_transient = status == 408 or (status >= 500 and status != 501) or code in TRANSIENT_CODES
        return error, keys.S3_RETRY_LIMIT if is_transient else None


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each of `items`. On an error, wait for running calls and raise it."""
    threads = ThreadPoolExecutor(THREAD_COUNT, "s3")
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)


@cache
def get_model_loader() -> Any:
    """Return botocore's loader of service models. Sessions share it, so that it parses once."""
    from botocore.loaders import create_loader

    return create_loader()


def _add_content_md5(params: dict[str, Any], **_: object) -> None:
    """Add the header that older stores require of a batch delete, and botocore no longer sends."""
    digest = hashlib.md5(params["body"], usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = base64.b64encode(digest).decode()
