"""Hadoop's properties that `keys` does not define, by what becomes of them in a job."""

_PHASES = ("map", "reduce")

# These have an effect. The client composes their names from a phase.
COMPOSED_KEYS = {
    *("tmpfiles", "tmparchives", "mapred.mapper.class", "mapred.combiner.class"),
    "mapred.reducer.class",
    *(
        template.format(phase)
        for phase in _PHASES
        for template in (
            "mapreduce.{}.env",
            "mapreduce.fieldsel.{}.output.key.value.fields.spec",
            "stream.{}.input",
            "stream.{}.output",
            "stream.{}.input.field.separator",
            "stream.{}.output.field.separator",
            "stream.num.{}.output.key.fields",
        )
    ),
}
COMPOSED_PATTERN = r"mapreduce\.(map|reduce)\.(env|resource)\.|stream\.recordreader\."

# These tune the JVM, its classes, or the buffers and threads of Hadoop's own implementation.
JAVA_PATTERN = r"""(?x)
    (mapred|mapreduce|yarn|hadoop|io|ipc|fs|dfs)\. .* (
        java\.opts | jvm | heap | classpath | classloader | log\.level | log4j | command-opts
        | \.impl\b | ubertask | new-api | \.jar\b | native\.lib | ulimit
    )
    | tmpjars$ | yarn\.app\.mapreduce\. | mapreduce\.am\. | ipc\. | io\.serializations$
    | io\.(file\.buffer\.size|compression\.codecs|sort\.record\.percent)$
    | mapreduce\.(map\.output|job\.output)\.(key|value)\.class$
    | mapreduce\.(task\.io\.sort\.factor|map\.sort\.spill\.percent|map\.combine\.minspills)$
    | mapreduce\.map\.output\.compress(\.codec)?$
    | mapreduce\.(reduce\.shuffle|reduce\.merge|shuffle|ifile|client|job\.counters)\.
    | mapreduce\.reduce\.(input|markreset)\.buffer\.percent$
    | mapred\.(job\.shuffle\.|job\.reduce\.input\.buffer|inmem\.merge)
    | mapreduce\.(framework\.name|fileoutputcommitter\.algorithm\.version)$
"""

# Groups of properties that have no effect, each with the reason. NAME=VALUE gives a value that
# describes what happens anyway, and so needs no warning. A name that ends in a dot is a prefix.
IGNORED_KEYS = {
    "Run the program under its own profiler, for example with `howdah replay`.": """
        mapreduce.task.profile=false mapreduce.task.profile. mapred.task.profile=false
        mapred.task.profile.""",
    "There are no queues. Jobs share the slots by mapreduce.job.priority.": """
        mapreduce.job.queuename=default mapred.fairscheduler. mapred.queue.
        mapred.capacity-scheduler. yarn.scheduler. mapreduce.job.reservation.id""",
    "Reducers start in idle slots, and give them up to any map.": """
        mapreduce.job.reduce.slowstart.completedmaps mapreduce.job.reducer.preempt.delay.sec
        mapreduce.job.reducer.unconditional-preempt.delay.sec""",
    "Only mapreduce.map.skip.maxrecords controls skipping, and only for mappers.": """
        mapreduce.reduce.skip.maxgroups=0 mapred.skip.reduce.max.skip.groups=0
        mapreduce.task.skip.start.attempts mapred.skip.attempts.to.start.skipping
        mapreduce.job.skiprecords mapred.skip.on mapred.skip.mode.enabled
        mapreduce.map.skip.proc-count.auto-incr mapreduce.reduce.skip.proc-count.auto-incr
        mapred.skip.map.auto.incr.proc.count mapred.skip.reduce.auto.incr.proc.count""",
    "Set mapreduce.map.speculative and mapreduce.reduce.speculative.": """
        mapreduce.job.speculative. mapred.speculative.execution""",
    "Any worker may run a task. To require a GPU, request it as a resource.": """
        mapreduce.job.node-label-expression mapreduce.map.node-label-expression
        mapreduce.reduce.node-label-expression mapreduce.job.am.node-label-expression
        mapreduce.job.am.strict.locality""",
    "Set howdah.tasktracker.slots on each worker, or mapreduce.job.running.map.limit.": """
        mapreduce.tasktracker.map.tasks.maximum mapreduce.tasktracker.reduce.tasks.maximum
        mapred.tasktracker.map.tasks.maximum mapred.tasktracker.reduce.tasks.maximum""",
    "No notification is sent. `mapred job -wait` returns when a job ends.": """
        mapreduce.job.end-notification. job.end.notification.url job.end.retry.""",
    "A job has no access control list of its own.": """
        mapreduce.job.acl-view-job mapreduce.job.acl-modify-job mapreduce.cluster.acls.enabled""",
    "Intermediate files are not encrypted.": """
        mapreduce.job.encrypted-intermediate-data=false
        mapreduce.job.encrypted-intermediate-data-key-size-bits
        mapreduce.job.encrypted-intermediate-data.buffer.kb""",
    "`howdah replay` reruns a failed task with its files.": """
        mapreduce.task.files.preserve.failedtasks=false keep.failed.task.files=false
        mapreduce.task.files.preserve.filepattern keep.task.files.pattern""",
    "Set mapreduce.input.fileinputformat.split.maxsize or its minsize.": """
        mapreduce.input.fileinputformat.split.minsize.per.node mapred.min.split.size.per.node
        mapreduce.input.fileinputformat.split.minsize.per.rack mapred.min.split.size.per.rack""",
    "Each codec has a fixed level and block size.": """
        zlib.compress.level zlib.compress.strategy bzip2.compress.blocksize io.compression.codec.
        io.seqfile.compress.blocksize io.seqfile.compression.type""",
    "Use -mapper, -combiner and -reducer.": """
        mapreduce.job.map.class mapreduce.job.combine.class mapreduce.job.reduce.class
        mapred.map.runner.class stream.map.streamprocessor stream.combine.streamprocessor
        stream.reduce.streamprocessor""",
    "Use -cmdenv.": "stream.addenvironment mapreduce.admin.user.env",
    "": """
        mapreduce.job.tags mapreduce.job.max.map mapreduce.job.max.split.locations
        mapreduce.job.maxtaskfailures.per.tracker mapred.max.tracker.failures
        mapreduce.job.split.metainfo.maxsize mapreduce.job.cache.limit. mapreduce.job.local-fs.
        mapreduce.job.dfs.storage.capacity.kill-limit-exceed mapreduce.job.sharedcache.mode
        mapreduce.job.emit-timeline-data=false mapreduce.job.hdfs-servers
        mapreduce.job.credentials.binary mapreduce.job.complete.cancel.delegation.tokens
        mapreduce.job.token.tracking.ids mapreduce.job.send-token-conf
        mapreduce.job.committer.setup.cleanup.needed mapreduce.job.committer.task.cleanup.needed
        mapreduce.job.combiner.group.comparator.class mapreduce.job.finish-when-all-reducers-done
        mapreduce.job.map.output.collector.class mapreduce.job.reduce.shuffle.consumer.plugin.class
        mapreduce.job.userlog.retain.hours mapred.userlog.retain.hours
        mapreduce.task.userlog.limit.kb mapred.userlog.limit.kb mapreduce.task.tmp.dir
        mapred.child.tmp mapreduce.task.exit.timeout mapreduce.task.stuck.timeout-ms
        mapreduce.task.merge.progress.records mapreduce.task.combine.progress.records
        mapreduce.task.local-fs.write-limit.bytes mapreduce.task.progress-report.interval
        mapreduce.input.fileinputformat.list-status.num-threads mapreduce.output.basename=part
        mapreduce.input.sequencefileinputfilter. mapreduce.fileoutputcommitter.cleanup.skipped
        mapreduce.fileoutputcommitter.cleanup-failures.ignored mapreduce.outputcommitter.
        mapreduce.fileoutputcommitter.task.cleanup.enabled mapred.output.committer.class
        mapreduce.totalorderpartitioner.naturalorder mapreduce.totalorderpartitioner.trie.maxdepth
        mapreduce.multipleoutputs mapreduce.local.map.tasks.maximum
        mapreduce.local.reduce.tasks.maximum mapred.submit.replication stream.tmpdir
        stream.joindelay.milli stream.numinputspecs stream.io.identifier.resolver.class
        stream.map.input.writer.class stream.map.output.reader.class
        stream.reduce.input.writer.class stream.reduce.output.reader.class
        map.sort.class hadoop.job.ugi parquet.block.size parquet.page.size
        parquet.enable.dictionary fs.local.block.size""",
}
# The settings of Hadoop's daemons and file system clients, which its site files are full of.
CLUSTER_PATTERN = r"""(?x)
    yarn\. | dfs\.(namenode|datanode|client|ha|journalnode|webhdfs|nameservices|encrypt|http)
    | dfs\.(name\.dir|data\.dir|hosts|replication\.|storage\.|heartbeat\.|blockreport\.)
    | hadoop\.(tmp\.dir$|security\.|proxyuser\.|http\.|rpc\.|ssl\.) | fs\.(s3a|s3n|azure|gs)\.
    | mapreduce\.(jobhistory|jobtracker|tasktracker|cluster|application)\.
    | mapred\.((local|system|temp)\.dir$|tasktracker\.|job\.tracker\.)
"""
