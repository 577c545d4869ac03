"""The properties that say what a job does about records that crash its commands."""

from collections.abc import Callable

from ....common import paths
from ....common.conf import keys
from ....protos.generated.job_pb2 import JobSpec
from .job_conf import JobConf

DEFAULT_SKIP_DIRECTORY = "_logs/skip"


def plan_bad_records(spec: JobSpec, conf: JobConf, resolve_uri: Callable[[str], str]) -> None:
    """Set `spec.bad_records` from `conf`. `spec` must have its output and retry policies."""
    policy, retries = spec.bad_records, spec.map_retries
    if conf.get_first(keys.LOCATE_BAD_RECORD):
        policy.locate = conf.get_bool(keys.LOCATE_BAD_RECORD)
    if not conf.get_int(keys.MAP_SKIP_MAX_RECORDS):
        return
    retries.skips_records = True
    retries.max_attempts = max(retries.max_attempts, 2)  # Only a retry skips.
    policy.max_skipped_per_split = conf.get_int(keys.SKIP_LIMIT)
    directory = conf.get_first(keys.SKIP_DIRECTORY)
    if not directory:
        policy.skip_directory = DEFAULT_SKIP_DIRECTORY
    elif directory != "none":
        uri = resolve_uri(directory)
        if paths.is_within(uri, spec.output.uri):  # The commit creates the output directory.
            uri = uri.removeprefix(spec.output.uri).strip("/") or "."
        policy.skip_directory = uri
