"""Amazon S3 and compatible object stores, for s3a://, s3:// and s3n://.

A path is an object's key with a leading slash. A directory is a key prefix: it exists while it has
an object or a marker. `listing` defines how keys that are not valid paths appear.

`settings` reads fs.s3a.* and the AWS settings, and `client` sends requests with retries.
`input_stream` reads one version of an object, identified by its ETag. `output_stream` uploads one.
`staging` leaves a task's uploads incomplete, so that they are invisible until the job's commit.

botocore is imported only when the first request is sent, or when a job's credentials are resolved.
"""
