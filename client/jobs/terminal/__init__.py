"""A job's progress and result for a person, as opposed to the log that Hadoop's clients parse.

`TerminalView` follows a job. It prints warnings and failures as lines that stay, redraws the bars
of `bars` below them, and replaces the bars with the few lines of `summary` when the job ends.
"""
