"""The TaskTracker, which runs task attempts and serves map outputs.

It has three kinds of process. The daemon (`daemon`) holds the session with the JobTracker and
parses no records. It starts a fork server, which forks one runner for each busy slot (`runner`). A
runner executes one attempt at a time (`task`), using the user's commands (`streaming`) or built-in
programs (`lib`), and the sort and merge (`shuffle`). No process outlives the attempt that started
it, and all local files (`local_storage`) can be recreated.
"""
