"""Downloads BUCKET KEY to FILE as `aws s3 cp` does: ten threads, each with 8 MiB ranges."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from botocore.session import Session

RANGE_BYTES = 8 << 20
bucket, key, path = sys.argv[1:]
client = Session().create_client("s3")
descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


def download_range(start):
    byte_range = f"bytes={start}-{start + RANGE_BYTES - 1}"
    body = client.get_object(Bucket=bucket, Key=key, Range=byte_range)["Body"]
    os.pwrite(descriptor, body.read(), start)


length = client.head_object(Bucket=bucket, Key=key)["ContentLength"]
with ThreadPoolExecutor(10) as threads:
    list(threads.map(download_range, range(0, length, RANGE_BYTES)))
