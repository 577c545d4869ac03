"""Property names, with their defaults and limits.

`Properties.get_int`, `get_bool` and `get_trimmed` look up the default and the limits here. Names
that are built from a task phase or a stream, such as mapreduce.map.env, are composed by the caller.
"""

from ..errors import UsageError

INT_MAX = 2**31 - 1
LONG_MAX = 2**63 - 1
DEFAULT_REPLICATION, MAX_REPLICATION = 3, 512
DEFAULT_BLOCK_SIZE, MIN_BLOCK_SIZE = 128 << 20, 1 << 20
MAX_REDUCES = 100_000
MAX_ATTEMPTS = 100
MAX_SLOTS = 1024
GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"

DEFAULTS: dict[str, str] = {}  # Each default as it would be written in a configuration file.
LIMITS: dict[str, tuple[int, int]] = {}  # The inclusive minimum and maximum of each integer.


def _define_key(
    name: str, default: str | int | bool = "", minimum: int = 0, maximum: int = LONG_MAX
) -> str:
    """Record the default and the limits of the property `name`, and return `name`."""
    DEFAULTS[name] = str(default).lower() if isinstance(default, bool) else str(default)
    LIMITS[name] = (minimum, maximum)
    return name


# The cluster.
DEFAULT_FS = _define_key("fs.defaultFS")
JOBTRACKER_ADDRESS = _define_key("mapreduce.jobtracker.address")
CREDENTIALS = _define_key("howdah.credentials")
RACK = _define_key("howdah.rack")

# Failover.
NAMESERVICES = _define_key("dfs.nameservices")
NAMENODE_IDS_PREFIX = "dfs.ha.namenodes."  # Followed by the nameservice.
NAMENODE_ADDRESS_PREFIX = "dfs.namenode.rpc-address."  # Followed by NAMESERVICE.ID.
NAMENODE_ALIASES = _define_key("howdah.namenode.aliases")
ETCD_ENDPOINTS = _define_key("howdah.etcd.endpoints")
ETCD_CA_FILE = _define_key("howdah.etcd.ca.file", "etcd/ca.pem")
ETCD_CERTIFICATE_FILE = _define_key("howdah.etcd.certificate.file", "etcd/client.pem")
ETCD_KEY_FILE = _define_key("howdah.etcd.key.file", "etcd/client-key.pem")
FAILOVER_LEASE_SECONDS = _define_key("howdah.failover.lease.seconds", 2, minimum=2, maximum=3600)
FAILOVER_CHECKPOINT_BYTES = _define_key("howdah.failover.checkpoint.bytes", 32 << 20, minimum=1)
FAILOVER_FORCE_SEED = _define_key("howdah.failover.force.seed", False)

# Files and the shell.
REPLICATION = _define_key(
    "dfs.replication", DEFAULT_REPLICATION, minimum=1, maximum=MAX_REPLICATION
)
BLOCK_SIZE = _define_key("dfs.blocksize", DEFAULT_BLOCK_SIZE, minimum=MIN_BLOCK_SIZE)
BYTES_PER_CHECKSUM = _define_key("dfs.bytes-per-checksum", 512)
CHECKSUM_COMBINE_MODE = _define_key("dfs.checksum.combine.mode", "MD5MD5CRC")
CHECKSUM_TYPE = _define_key("dfs.checksum.type", "CRC32C")
UMASK = _define_key("fs.permissions.umask-mode", "022")
TRASH_INTERVAL = _define_key("fs.trash.interval", 0)
SAFE_DELETE_LIMIT = _define_key("hadoop.shell.safely.delete.limit.num.files", 100)

# S3. fs.s3a.bucket.BUCKET.NAME overrides each fs.s3a.NAME.
S3_PREFIX = "fs.s3a."
S3_ACCESS_KEY = _define_key("fs.s3a.access.key")
S3_SECRET_KEY = _define_key("fs.s3a.secret.key")
S3_SESSION_TOKEN = _define_key("fs.s3a.session.token")
S3_CREDENTIALS_PROVIDER = _define_key("fs.s3a.aws.credentials.provider")
S3_ENDPOINT = _define_key("fs.s3a.endpoint")
S3_REGION = _define_key("fs.s3a.endpoint.region")
S3_SSL_ENABLED = _define_key("fs.s3a.connection.ssl.enabled", True)
S3_PATH_STYLE = _define_key("fs.s3a.path.style.access", False)
S3_CONNECT_TIMEOUT = _define_key("fs.s3a.connection.establish.timeout", "30s")
S3_READ_TIMEOUT = _define_key("fs.s3a.connection.timeout", "200s")
S3_PROXY_HOST = _define_key("fs.s3a.proxy.host")
S3_PROXY_PORT = _define_key("fs.s3a.proxy.port")
S3_PROXY_USERNAME = _define_key("fs.s3a.proxy.username")
S3_PROXY_PASSWORD = _define_key("fs.s3a.proxy.password")
S3_PROXY_SSL_ENABLED = _define_key("fs.s3a.proxy.ssl.enabled", False)
S3_RETRY_LIMIT = _define_key("fs.s3a.retry.limit", 7)
S3_THROTTLE_LIMIT = _define_key("fs.s3a.retry.throttle.limit", 20)
S3_RETRY_INTERVAL = _define_key("fs.s3a.retry.interval", "100ms")
S3_BLOCK_SIZE = _define_key("fs.s3a.block.size", 32 << 20, minimum=MIN_BLOCK_SIZE)
S3_PART_SIZE = _define_key("fs.s3a.multipart.size", 8 << 20, minimum=5 << 20, maximum=5 << 30)
S3_PAGE_SIZE = _define_key("fs.s3a.paging.maximum", 1000, minimum=1, maximum=INT_MAX)
S3_MULTI_DELETE = _define_key("fs.s3a.multiobjectdelete.enable", True)
S3_CONDITIONAL_CREATE = _define_key("fs.s3a.create.conditional.enabled", True)
S3_ETAG_CHECKSUM = _define_key("fs.s3a.etag.checksum.enabled", False)
S3_REQUESTER_PAYS = _define_key("fs.s3a.requester.pays.enabled", False)
S3_ACL = _define_key("fs.s3a.acl.default")
S3_STORAGE_CLASS = _define_key("fs.s3a.create.storage.class")
S3_ENCRYPTION_ALGORITHM = _define_key("fs.s3a.encryption.algorithm")
S3_ENCRYPTION_KEY = _define_key("fs.s3a.encryption.key")
S3_OLD_ENCRYPTION_ALGORITHM = _define_key("fs.s3a.server-side-encryption-algorithm")
S3_OLD_ENCRYPTION_KEY = _define_key("fs.s3a.server-side-encryption.key")
# The client sets these for a job, from the submitter's AWS settings.
S3_KEY_EXPIRY = _define_key("fs.s3a.howdah.expiry", 0)
S3_PROFILE = _define_key("fs.s3a.howdah.profile")
S3_CONFIG_FILE = _define_key("fs.s3a.howdah.config.file")
S3_CREDENTIALS_FILE = _define_key("fs.s3a.howdah.shared.file")
S3_CA_BUNDLE = _define_key("fs.s3a.howdah.ca.bundle")
S3_KEYS = [name for name in DEFAULTS if name.startswith(S3_PREFIX)]
DISTCP_JOB_MIN_BYTES = _define_key("howdah.distcp.job.min.bytes", 1 << 30)
DISTCP_JOB_MIN_FILES = _define_key("howdah.distcp.job.min.files", 10_000)

# The NameNode.
ADMINISTRATORS = _define_key("dfs.cluster.administrators", "hdfs")
PERMISSIONS_ENABLED = _define_key("dfs.permissions.enabled", True)
SUPERUSER_GROUP = _define_key("dfs.permissions.superusergroup", "supergroup")
DEAD_NODE_SECONDS = _define_key("howdah.namenode.grace.seconds", 15, minimum=1)
LEASE_SECONDS = _define_key("howdah.namenode.lease.seconds", 60, minimum=1)
CHECKPOINT_SECONDS = _define_key("howdah.namenode.snapshot.seconds", 30, minimum=1)

# The workers.
RESERVED_BYTES = _define_key("dfs.datanode.du.reserved", 0)
SCAN_PERIOD_HOURS = _define_key("dfs.datanode.scan.period.hours", 168, minimum=-1)
SCAN_BYTES_PER_SECOND = _define_key("dfs.block.scanner.volume.bytes.per.second", 16 << 20)
DATANODE_RELAY = _define_key("howdah.datanode.relay")
DATANODE_RELAY_ONLY = _define_key("howdah.datanode.relay.only", False)
TASKTRACKER_SLOTS = _define_key("howdah.tasktracker.slots", minimum=1, maximum=MAX_SLOTS)
TASKTRACKER_MEMORY_MB = _define_key("howdah.tasktracker.memory.mb", minimum=1, maximum=INT_MAX)
TASKTRACKER_GPUS = _define_key("howdah.tasktracker.gpus")
MAP_CACHE_BYTES = _define_key("howdah.tasktracker.map.cache.bytes")
RETAINED_INPUT_BYTES = _define_key("howdah.tasktracker.replay.bytes", 2 << 30)

# The web gateway.
WEB_HOSTS = _define_key("howdah.web.hosts")
WEB_LISTEN = _define_key("howdah.web.listen", "127.0.0.1")
WEB_PORTS = _define_key("howdah.web.ports", "50030,50070,9870")
WEB_TLS_CERTIFICATE = _define_key("howdah.web.tls.certificate")
WEB_TLS_KEY = _define_key("howdah.web.tls.key")
WEB_URL = _define_key("howdah.web.url")

# Jobs.
JOB_NAME = _define_key("mapreduce.job.name")
JOB_USER = _define_key("mapreduce.job.user.name")
JOB_PRIORITY = _define_key("mapreduce.job.priority", "NORMAL")
JOB_QUEUE = _define_key("mapreduce.job.queuename", "default")
JOB_WORKING_DIRECTORY = _define_key("mapreduce.job.working.dir")
JOB_MAPS = _define_key("mapreduce.job.maps", maximum=INT_MAX)
JOB_REDUCES = _define_key("mapreduce.job.reduces", 1, maximum=MAX_REDUCES)
CACHE_FILES = _define_key("mapreduce.job.cache.files")
CACHE_ARCHIVES = _define_key("mapreduce.job.cache.archives")
PYTHON_REQUIREMENTS = _define_key("howdah.python.requirements")
PYTHON_INLINE_METADATA = _define_key("howdah.python.inline.metadata", True)
INCREMENTAL = _define_key("howdah.job.incremental", False)
LOCAL_FILES_SHARED = _define_key("howdah.local.files.shared", False)

# Job input.
INPUT_DIRECTORY = _define_key("mapreduce.input.fileinputformat.inputdir")
INPUT_RECURSIVE = _define_key("mapreduce.input.fileinputformat.input.dir.recursive", False)
INPUT_IGNORE_SUBDIRECTORIES = _define_key(
    "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs", False
)
INPUT_PATH_FILTER = _define_key("mapreduce.input.pathFilter.class")
INPUT_FORMAT = _define_key("mapreduce.job.inputformat.class")
OLD_API_INPUT_FORMAT = _define_key("mapred.input.format.class")
MIN_SPLIT_SIZE = _define_key("mapreduce.input.fileinputformat.split.minsize", 0)
MAX_SPLIT_SIZE = _define_key("mapreduce.input.fileinputformat.split.maxsize", 0)
LINES_PER_MAP = _define_key("mapreduce.input.lineinputformat.linespermap", 1, minimum=1)
MAX_LINE_LENGTH = _define_key("mapreduce.input.linerecordreader.line.maxlength", INT_MAX, minimum=1)
RECORD_DELIMITER = _define_key("textinputformat.record.delimiter")
KEY_VALUE_SEPARATOR = _define_key("mapreduce.input.keyvaluelinerecordreader.key.value.separator")
SKIP_HEADER_LINES = _define_key("howdah.input.skip.header.lines")
REPEAT_HEADER_LINES = _define_key("howdah.input.repeat.header.lines")
CSV_DELIMITER = _define_key("howdah.input.csv.delimiter")
CSV_QUOTED = _define_key("howdah.input.csv.quoted", True)
FIXED_RECORD_LENGTH = _define_key("fixedlengthinputformat.record.length", 0)
SPLIT_COMPRESSED = _define_key("howdah.input.split.compressed", False)
SAMPLE_RECORDS = _define_key("howdah.input.sample.records", minimum=1)
INPUT_COLUMNS = _define_key("howdah.input.columns")
IGNORE_INPUT_KEY = _define_key("stream.map.input.ignoreKey")

# Tasks.
TASK_TIMEOUT = _define_key("mapreduce.task.timeout", 600_000, minimum=-INT_MAX)
MAP_MAX_ATTEMPTS = _define_key("mapreduce.map.maxattempts", 4)
REDUCE_MAX_ATTEMPTS = _define_key("mapreduce.reduce.maxattempts", 4)
MAP_FAILURES_PERCENT = _define_key("mapreduce.map.failures.maxpercent", 0, maximum=100)
REDUCE_FAILURES_PERCENT = _define_key("mapreduce.reduce.failures.maxpercent", 0, maximum=100)
MAP_SPECULATIVE = _define_key("mapreduce.map.speculative", True)
REDUCE_SPECULATIVE = _define_key("mapreduce.reduce.speculative", True)
MAP_MEMORY_MB = _define_key("mapreduce.map.memory.mb")
REDUCE_MEMORY_MB = _define_key("mapreduce.reduce.memory.mb")
MAP_VCORES = _define_key("mapreduce.map.cpu.vcores")
REDUCE_VCORES = _define_key("mapreduce.reduce.cpu.vcores")
MAP_GPUS = _define_key("mapreduce.map.resource.yarn.io/gpu")
REDUCE_GPUS = _define_key("mapreduce.reduce.resource.yarn.io/gpu")
RUNNING_MAP_LIMIT = _define_key("mapreduce.job.running.map.limit")
RUNNING_REDUCE_LIMIT = _define_key("mapreduce.job.running.reduce.limit")
MAP_SKIP_MAX_RECORDS = _define_key("mapreduce.map.skip.maxrecords", 0)
SKIP_DIRECTORY = _define_key("mapreduce.job.skip.outdir")
SKIP_LIMIT = _define_key("howdah.skip.records.per.split", 1000, minimum=1, maximum=100_000)
LOCATE_BAD_RECORD = _define_key("howdah.task.locate.bad.record")
MAP_DEBUG_SCRIPT = _define_key("mapreduce.map.debug.script")
REDUCE_DEBUG_SCRIPT = _define_key("mapreduce.reduce.debug.script")
CHILD_ENVIRONMENT = _define_key("mapred.child.env")
NONZERO_EXIT_IS_FAILURE = _define_key("stream.non.zero.exit.is.failure", True)
REPORTER_PREFIX = _define_key("stream.stderr.reporter.prefix", "reporter:")
JOBCONF_TRUNCATE_LIMIT = _define_key(
    "stream.jobconf.truncate.limit", -1, minimum=-INT_MAX, maximum=INT_MAX
)
FIELD_SELECTION_SEPARATOR = _define_key("mapreduce.fieldsel.data.field.separator")

# The shuffle.
SORT_BUFFER_MB = _define_key("mapreduce.task.io.sort.mb", minimum=1, maximum=2047)
SORT_VALUES = _define_key("howdah.sort.values", False)
KEY_COMPARATOR = _define_key("mapreduce.job.output.key.comparator.class")
GROUP_COMPARATOR = _define_key("mapreduce.job.output.group.comparator.class")
KEY_COMPARATOR_OPTIONS = _define_key("mapreduce.partition.keycomparator.options")
KEY_FIELD_SEPARATOR = _define_key("mapreduce.map.output.key.field.separator")
PARTITIONER = _define_key("mapreduce.job.partitioner.class")
OLD_API_PARTITIONER = _define_key("mapred.partitioner.class")
PARTITION_FILE = _define_key("mapreduce.totalorderpartitioner.path", "_partition.lst")
KEY_PARTITIONER_OPTIONS = _define_key("mapreduce.partition.keypartitioner.options")
PARTITION_KEY_FIELDS = _define_key("num.key.fields.for.partition", 0, maximum=INT_MAX)
BINARY_LEFT_OFFSET = _define_key(
    "mapreduce.partition.binarypartitioner.left.offset", 0, minimum=-INT_MAX, maximum=INT_MAX
)
BINARY_RIGHT_OFFSET = _define_key(
    "mapreduce.partition.binarypartitioner.right.offset", -1, minimum=-INT_MAX, maximum=INT_MAX
)

# Job output.
OUTPUT_DIRECTORY = _define_key("mapreduce.output.fileoutputformat.outputdir")
OUTPUT_FORMAT = _define_key("mapreduce.job.outputformat.class")
OLD_API_OUTPUT_FORMAT = _define_key("mapred.output.format.class")
LAZY_OUTPUT_FORMAT = _define_key("mapreduce.output.lazyoutputformat.outputformat")
OUTPUT_SEPARATOR = _define_key("mapreduce.output.textoutputformat.separator")
OUTPUT_SCHEMA = _define_key("howdah.output.schema")
PARQUET_COMPRESSION = _define_key("parquet.compression", "SNAPPY")
OUTPUT_COMPRESS = _define_key("mapreduce.output.fileoutputformat.compress", False)
OUTPUT_CODEC = _define_key("mapreduce.output.fileoutputformat.compress.codec", "DefaultCodec")
OUTPUT_COMPRESSION_TYPE = _define_key("mapreduce.output.fileoutputformat.compress.type", "RECORD")
OUTPUT_TRAILING_LEGS = _define_key("mapred.outputformat.numOfTrailingLegs", 0, -INT_MAX, INT_MAX)
OUTPUT_PARTITION_COLUMNS = _define_key("howdah.output.partition.columns")
OUTPUT_PARTITION_ALLOW_NULL = _define_key("howdah.output.partition.allow.null", False)
SUCCESS_MARKER = _define_key("mapreduce.fileoutputcommitter.marksuccessfuljobs", True)

# Hadoop's old names, each with its current name.
DEPRECATED_KEYS = {
    # The cluster.
    "dfs.block.size": BLOCK_SIZE,
    "dfs.permissions": PERMISSIONS_ENABLED,
    "dfs.umaskmode": UMASK,
    "fs.default.name": DEFAULT_FS,
    "mapred.job.tracker": JOBTRACKER_ADDRESS,
    # Jobs.
    "mapred.cache.archives": CACHE_ARCHIVES,
    "mapred.cache.files": CACHE_FILES,
    "mapred.job.name": JOB_NAME,
    "mapred.job.priority": JOB_PRIORITY,
    "mapred.job.queue.name": JOB_QUEUE,
    "mapred.map.tasks": JOB_MAPS,
    "mapred.reduce.tasks": JOB_REDUCES,
    "mapred.working.dir": JOB_WORKING_DIRECTORY,
    # Job input.
    "key.value.separator.in.input.line": KEY_VALUE_SEPARATOR,
    "mapred.input.dir": INPUT_DIRECTORY,
    "mapred.input.dir.recursive": INPUT_RECURSIVE,
    "mapred.input.pathFilter.class": INPUT_PATH_FILTER,
    "mapred.line.input.format.linespermap": LINES_PER_MAP,
    "mapred.linerecordreader.maxlength": MAX_LINE_LENGTH,
    "mapred.max.split.size": MAX_SPLIT_SIZE,
    "mapred.min.split.size": MIN_SPLIT_SIZE,
    # Tasks.
    "map.output.key.value.fields.spec": "mapreduce.fieldsel.map.output.key.value.fields.spec",
    "mapred.data.field.separator": FIELD_SELECTION_SEPARATOR,
    "mapred.job.map.memory.mb": MAP_MEMORY_MB,
    "mapred.job.reduce.memory.mb": REDUCE_MEMORY_MB,
    "mapred.map.child.env": "mapreduce.map.env",
    "mapred.map.max.attempts": MAP_MAX_ATTEMPTS,
    "mapred.map.task.debug.script": MAP_DEBUG_SCRIPT,
    "mapred.map.tasks.speculative.execution": MAP_SPECULATIVE,
    "mapred.max.map.failures.percent": MAP_FAILURES_PERCENT,
    "mapred.max.reduce.failures.percent": REDUCE_FAILURES_PERCENT,
    "mapred.reduce.child.env": "mapreduce.reduce.env",
    "mapred.reduce.max.attempts": REDUCE_MAX_ATTEMPTS,
    "mapred.reduce.task.debug.script": REDUCE_DEBUG_SCRIPT,
    "mapred.reduce.tasks.speculative.execution": REDUCE_SPECULATIVE,
    "mapred.skip.map.max.skip.records": MAP_SKIP_MAX_RECORDS,
    "mapred.skip.out.dir": SKIP_DIRECTORY,
    "mapred.task.timeout": TASK_TIMEOUT,
    "reduce.output.key.value.fields.spec": "mapreduce.fieldsel.reduce.output.key.value.fields.spec",
    # The shuffle.
    "io.sort.mb": SORT_BUFFER_MB,
    "map.output.key.field.separator": KEY_FIELD_SEPARATOR,
    "mapred.binary.partitioner.left.offset": BINARY_LEFT_OFFSET,
    "mapred.binary.partitioner.right.offset": BINARY_RIGHT_OFFSET,
    "mapred.output.key.comparator.class": KEY_COMPARATOR,
    "mapred.output.value.groupfn.class": GROUP_COMPARATOR,
    "mapred.text.key.comparator.options": KEY_COMPARATOR_OPTIONS,
    "mapred.text.key.partitioner.options": KEY_PARTITIONER_OPTIONS,
    "total.order.partitioner.path": PARTITION_FILE,
    # Job output.
    "mapred.lazy.output.format": LAZY_OUTPUT_FORMAT,
    "mapred.output.compress": OUTPUT_COMPRESS,
    "mapred.output.compression.codec": OUTPUT_CODEC,
    "mapred.output.compression.type": OUTPUT_COMPRESSION_TYPE,
    "mapred.output.dir": OUTPUT_DIRECTORY,
    "mapred.textoutputformat.separator": OUTPUT_SEPARATOR,
    # These have no effect, but a task may read them under the new name.
    "io.sort.factor": "mapreduce.task.io.sort.factor",
    "io.sort.spill.percent": "mapreduce.map.sort.spill.percent",
    "mapred.compress.map.output": "mapreduce.map.output.compress",
    "mapred.job.reuse.jvm.num.tasks": "mapreduce.job.jvm.numtasks",
    "mapred.map.child.java.opts": "mapreduce.map.java.opts",
    "mapred.map.output.compression.codec": "mapreduce.map.output.compress.codec",
    "mapred.mapoutput.key.class": "mapreduce.map.output.key.class",
    "mapred.mapoutput.value.class": "mapreduce.map.output.value.class",
    "mapred.output.key.class": "mapreduce.job.output.key.class",
    "mapred.output.value.class": "mapreduce.job.output.value.class",
    "mapred.reduce.child.java.opts": "mapreduce.reduce.java.opts",
    "mapred.reduce.parallel.copies": "mapreduce.reduce.shuffle.parallelcopies",
    "mapred.reduce.slowstart.completed.maps": "mapreduce.job.reduce.slowstart.completedmaps",
    "mapreduce.job.counters.limit": "mapreduce.job.counters.max",
}

HOWDAH_KEYS = {name for name in DEFAULTS if name.startswith("howdah.")}


def check_property_name(name: str) -> None:
    """Raise UsageError if `name` is an undefined howdah.* property, which would have no effect."""
    if name.startswith("howdah.") and name not in HOWDAH_KEYS:
        import difflib

        nearest = difflib.get_close_matches(name, HOWDAH_KEYS, n=1, cutoff=0)[0]
        raise UsageError(f"Unknown property {name}. Did you mean {nearest}?")
