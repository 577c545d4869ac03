"""Running the daemons: on this machine, on plain hosts and in containers.

`daemon` is the entry point of every daemon process. A daemon holds a lock on its data directory for
as long as it runs, so the locks are the only record of which daemons are up. On a cluster of
machines, systemd, Docker or Kubernetes starts the daemons. On the local cluster, `supervisor`
starts them on behalf of a command and then exits.
"""
