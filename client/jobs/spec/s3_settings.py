"""Adding the submitter's S3 settings and credentials to a job."""

import os
from collections.abc import Iterable

from ....common import paths
from ....common.conf.properties import Properties
from ....protos.generated.job_pb2 import JobSpec


def add_s3_settings(
    spec: JobSpec, cache_uris: Iterable[str], properties: Properties, *, is_local_cluster: bool
) -> None:
    """Set the properties of `spec` with which daemons reach each bucket that the job names."""
    uris = (*spec.input.patterns, spec.output.uri, spec.bad_records.skip_directory, *cache_uris)
    for bucket in {paths.split_uri(uri).authority for uri in uris if uri.startswith("s3a:")}:
        from ...fs.s3.settings import export_job_properties

        exported = export_job_properties(properties, bucket, is_local_cluster=is_local_cluster)
        spec.properties.update({name: os.fsencode(value) for name, value in exported.items()})
