"""Runs a NameNode that copies its database at each synced commit: python THIS COPY ARGUMENTS...

The copy is what a worst-case power loss would leave.
"""

import sys
from pathlib import Path

from howdah.common.storage import database
from howdah.deploy import daemon

SYNCHRONOUS_FULL = 2


def commit_and_copy(connection):
    """Commit, and copy the database to the path in `sys.argv[1]` if the commit was synced."""
    connection.execute("COMMIT")
    if connection.pragma("synchronous") == SYNCHRONOUS_FULL:
        temp_path = Path(f"{sys.argv[1]}.new")
        database.copy_database(connection, temp_path)
        temp_path.replace(sys.argv[1])


if __name__ == "__main__":
    assert database._commit_transaction
    database._commit_transaction = commit_and_copy
    sys.exit(daemon.main(sys.argv[2:]))
