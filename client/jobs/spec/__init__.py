"""Building a JobSpec from job options and properties.

`builder.plan_job` is the entry point, and each other module builds one part of the spec. An invalid
value raises UsageError. Where Howdah interprets a value differently from Hadoop, the `JobConf`
collects a warning. Of the distributed cache files, planning reads only the commands' scripts.
"""
