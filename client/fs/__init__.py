"""The file systems that the shell, distcp and jobs use, behind one interface.

`base.FileSystem` is the interface, and `registry` selects an implementation by URI scheme: `hdfs`
for the cluster, `local` for this host and `s3` for buckets. `fsspec_adapter` gives distcp any other
URL. `glob`, `copy` and `tree_copy` work on any of them, and never test which one they have.

In every implementation a new file becomes visible atomically when its writer is closed, and a
failed or aborted write leaves the previous file unchanged.
"""
