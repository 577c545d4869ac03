"""A bucket's settings, from fs.s3a.* properties and from the standard AWS configuration.

Daemons have neither the submitter's environment nor its files. `export_job_properties` therefore
resolves both at submission, into per-bucket properties that the JobTracker and the tasks read.
"""

import os
import re
from typing import TYPE_CHECKING, Any

from ....common.cluster.discovery import is_inside_task
from ....common.conf import keys
from ....common.conf.properties import Properties
from ....common.errors import HowdahError, UsageError

if TYPE_CHECKING:
    from botocore.session import Session

ANONYMOUS_PROVIDER = "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"
SIMPLE_PROVIDER = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
KNOWN_PROVIDERS = re.compile(
    "Anonymous|SimpleAWS|TemporaryAWS|EnvironmentVariable|Profile|IAMInstance|Container"
    "|DefaultAWSCredentialsProviderChain|DefaultCredentialsProvider|WebIdentityToken"
)
ENCRYPTION_ALGORITHMS = {"AES256": "AES256", "SSE-KMS": "aws:kms", "DSSE-KMS": "aws:kms:dsse"}
SECONDS_PER_UNIT = {"": 0.001, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
# The botocore variables that name a submitter's files, with the property that exports each.
SESSION_VARIABLES = {
    "profile": keys.S3_PROFILE,
    "config_file": keys.S3_CONFIG_FILE,
    "credentials_file": keys.S3_CREDENTIALS_FILE,
    "ca_bundle": keys.S3_CA_BUNDLE,
}


class BucketSettings(Properties):
    """The fs.s3a.* values in `properties` that apply to `bucket`, under their general names.

    A command inside a task also reads the job's, which are in its environment.
    """

    def __init__(self, properties: Properties, bucket: str) -> None:
        super().__init__()
        self.bucket = bucket
        task_variables = os.environ if is_inside_task() else {}
        for name in keys.S3_KEYS:
            for candidate in (self.get_bucket_property_name(name), name):
                variable = re.sub("[^A-Za-z0-9]", "_", candidate)
                if (value := properties.get(candidate, task_variables.get(variable))) is not None:
                    self[name] = value
                    break

    def get_bucket_property_name(self, name: str) -> str:
        return f"{keys.S3_PREFIX}bucket.{self.bucket}.{name.removeprefix(keys.S3_PREFIX)}"

    def get_seconds(self, name: str) -> float:
        """Return the duration `name`, which is in milliseconds unless it has a unit."""
        if not (match := re.fullmatch(r"([0-9]{1,9}) ?(|ms|s|m|h)", self.get_trimmed(name))):
            raise UsageError(f"{name} must be a duration such as 500ms or 30s, not {self[name]!r}.")
        return int(match[1]) * SECONDS_PER_UNIT[match[2]]

    def get_endpoint_url(self) -> str | None:
        """Return the URL in fs.s3a.endpoint, or None if it is not set."""
        endpoint = self.get_trimmed(keys.S3_ENDPOINT)
        if not endpoint or "://" in endpoint:
            return endpoint or None
        return f"{'https' if self.get_bool(keys.S3_SSL_ENABLED) else 'http'}://{endpoint}"

    def get_proxy_url(self) -> str | None:
        """Return the URL of the HTTP proxy in fs.s3a.proxy.*, or None if it is not set."""
        from urllib.parse import quote

        if not (host := self.get_trimmed(keys.S3_PROXY_HOST)) or "://" in host:
            return host or None
        scheme = "https" if self.get_bool(keys.S3_PROXY_SSL_ENABLED) else "http"
        user, password = (
            quote(self.get_trimmed(name), safe="")
            for name in (keys.S3_PROXY_USERNAME, keys.S3_PROXY_PASSWORD)
        )
        port = self.get_trimmed(keys.S3_PROXY_PORT)
        return f"{scheme}://{user and f'{user}:{password}@'}{host}{port and f':{port}'}"

    def get_access_keys(self) -> tuple[str, str, str] | None:
        """Return the access key, secret key and session token, or None if they are not set."""
        access_key, secret_key, token = map(
            self.get_trimmed, (keys.S3_ACCESS_KEY, keys.S3_SECRET_KEY, keys.S3_SESSION_TOKEN)
        )
        if bool(access_key) != bool(secret_key):
            raise UsageError(f"Set both {keys.S3_ACCESS_KEY} and {keys.S3_SECRET_KEY}, or neither.")
        if not re.fullmatch("[ -~]*", access_key + token):
            raise UsageError(
                f"{keys.S3_ACCESS_KEY} or {keys.S3_SESSION_TOKEN} has a character that is not "
                "printable ASCII. Copy the value again."
            )
        return (access_key, secret_key, token) if access_key else None

    def list_providers(self) -> list[str]:
        """Return the class names in fs.s3a.aws.credentials.provider. Reject an unknown one."""
        providers = self.get_trimmed(keys.S3_CREDENTIALS_PROVIDER).replace(",", " ").split()
        for provider in providers:
            if not KNOWN_PROVIDERS.search(provider):
                raise UsageError(
                    f"{keys.S3_CREDENTIALS_PROVIDER} names {provider}, a Java class that Howdah "
                    "does not have. Remove it, and set fs.s3a.access.key and fs.s3a.secret.key, "
                    "or AWS_PROFILE. A profile can assume a role or run a credential process."
                )
        return providers

    def build_write_parameters(self) -> dict[str, str]:
        """Return the encryption, ACL and storage class parameters of a new object."""
        algorithm = self.get_trimmed(keys.S3_ENCRYPTION_ALGORITHM) or self.get_trimmed(
            keys.S3_OLD_ENCRYPTION_ALGORITHM
        )
        if algorithm and algorithm not in ENCRYPTION_ALGORITHMS:
            raise UsageError(
                f"{keys.S3_ENCRYPTION_ALGORITHM} must be one of "
                f"{', '.join(ENCRYPTION_ALGORITHMS)}, not {algorithm!r}."
            )
        key_id = self.get_trimmed(keys.S3_ENCRYPTION_KEY) or self.get_trimmed(
            keys.S3_OLD_ENCRYPTION_KEY
        )
        parameters = {
            "ServerSideEncryption": ENCRYPTION_ALGORITHMS.get(algorithm, ""),
            "SSEKMSKeyId": key_id if "KMS" in algorithm else "",
            "ACL": re.sub("(?<=[a-z])(?=[A-Z])", "-", self.get_trimmed(keys.S3_ACL)).lower(),
            "StorageClass": self.get_trimmed(keys.S3_STORAGE_CLASS).upper(),
        }
        return {name: value for name, value in parameters.items() if value}


def create_session(settings: BucketSettings) -> "Session":
    """Return a botocore session for this process's AWS settings, or those that a job exported."""
    from botocore.session import Session

    session = Session()
    for variable, name in SESSION_VARIABLES.items():
        if value := settings.get_trimmed(name):
            session.set_config_variable(variable, value)
    return session


def find_credentials(settings: BucketSettings, session: "Session") -> Any:
    """Return botocore's credentials from the AWS chain of `session`, or None if it has none."""
    providers = settings.list_providers()
    if providers and "Anonymous" in providers[0]:
        return None
    return session.get_credentials()


def is_anonymous_allowed(settings: BucketSettings) -> bool:
    return any("Anonymous" in provider for provider in settings.list_providers())


def get_explicit_keys(settings: BucketSettings) -> tuple[str, str, str] | None:
    """Return the keys in the properties, unless the list of providers excludes them."""
    providers = settings.list_providers()
    for provider in providers:
        if "Anonymous" in provider:
            break
        if "SimpleAWS" in provider or "TemporaryAWS" in provider:
            return settings.get_access_keys()
    return None if providers else settings.get_access_keys()


def get_region(settings: BucketSettings, session: "Session") -> str:
    """Return the configured region, or "". botocore itself does not read AWS_REGION."""
    return (
        settings.get_trimmed(keys.S3_REGION)
        or os.environ.get("AWS_REGION")
        or session.get_config_variable("region")
        or ""
    )


def export_job_properties(
    properties: Properties, bucket: str, *, is_local_cluster: bool
) -> dict[str, str]:
    """Return the properties with which daemons access `bucket` as this process would.

    A setting that this process lacks is omitted, so that each daemon uses its own. Paths and the
    proxy are meaningful only on this host, and are exported only if `is_local_cluster`.
    """
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.utils import get_environ_proxies

    settings = BucketSettings(properties, bucket)
    settings.build_write_parameters()  # Rejects an invalid value before any task runs.
    session = create_session(settings)
    try:
        endpoint = settings.get_endpoint_url()
        if not (endpoint or session.get_config_variable("ignore_configured_endpoint_urls")):
            endpoint = ConfiguredEndpointProvider(
                session.full_config, session.get_scoped_config(), "s3"
            ).provide()
        exported = {keys.S3_ENDPOINT: endpoint, keys.S3_REGION: get_region(settings, session)}
        if (session.get_config_variable("s3") or {}).get("addressing_style") == "path":
            exported[keys.S3_PATH_STYLE] = "true"
        if is_local_cluster:
            for variable, name in SESSION_VARIABLES.items():
                if (value := session.get_config_variable(variable)) and variable != "profile":
                    value = os.path.abspath(os.path.expanduser(value))
                exported[name] = value
            url = endpoint or "https://s3.amazonaws.com"
            if not settings.get_proxy_url():
                exported[keys.S3_PROXY_HOST] = get_environ_proxies(url).get(url.partition(":")[0])
        present = {name: value for name, value in exported.items() if value}
        present |= _export_credentials(settings, session)
    except (BotoCoreError, ClientError) as error:
        raise HowdahError(f"Cannot load the AWS settings for s3a://{bucket}: {error}") from None
    return {settings.get_bucket_property_name(name): value for name, value in present.items()}


def _export_credentials(settings: BucketSettings, session: "Session") -> dict[str, str]:
    """Return the credentials that this process would use, under their general property names."""
    exported = {}
    if not (access_keys := get_explicit_keys(settings)):
        if not (credentials := find_credentials(settings, session)):
            is_anonymous = is_anonymous_allowed(settings)
            return {keys.S3_CREDENTIALS_PROVIDER: ANONYMOUS_PROVIDER} if is_anonymous else {}
        frozen = credentials.get_frozen_credentials()
        access_keys = frozen.access_key, frozen.secret_key, frozen.token or ""
        if expiry := getattr(credentials, "_expiry_time", None):  # It has no public accessor.
            exported[keys.S3_KEY_EXPIRY] = str(int(expiry.timestamp()))
    names = keys.S3_ACCESS_KEY, keys.S3_SECRET_KEY, keys.S3_SESSION_TOKEN
    exported[keys.S3_CREDENTIALS_PROVIDER] = SIMPLE_PROVIDER
    return exported | dict(zip(names, access_keys, strict=True))
