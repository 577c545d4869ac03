"""The stored epochs, with which deposed masters are rejected.

The NameNode commits its epoch before it sends it to a DataNode. Only the active NameNode can
commit, so a DataNode that has seen a higher epoch than the stored one proves the namespace to be
an old backup. The epoch is normally the term's, but stays above the DataNodes' after a restore.
"""

from ...common.cluster.epoch_file import StaleEpochError
from ...common.storage.database import Connection


def read_namenode_epoch(db: Connection) -> int:
    return int(db.execute("SELECT namenode_epoch FROM cluster").get)


def advance_namenode_epoch(db: Connection, min_epoch: int) -> int:
    """Store and return a new epoch of at least `min_epoch`, or 0 if failover has never been on."""
    epoch = read_namenode_epoch(db)
    if epoch or min_epoch:
        epoch = max(epoch + 1, min_epoch)
        db.execute("UPDATE cluster SET namenode_epoch = ?", (epoch,))
    return epoch


def supersede_epoch(db: Connection, highest_epoch: int) -> int:
    """Make the DataNodes that have seen `highest_epoch` accept this NameNode. Return its epoch."""
    if highest_epoch > read_namenode_epoch(db):
        advance_namenode_epoch(db, highest_epoch + 1)
    return read_namenode_epoch(db)


def accept_jobtracker_epoch(db: Connection, epoch: int) -> None:
    """Store `epoch` if it is the JobTrackers' highest, and raise if a higher one is stored."""
    highest_epoch = db.execute("SELECT jobtracker_epoch FROM cluster").get
    if epoch < highest_epoch:
        raise StaleEpochError(
            f"A JobTracker with epoch {epoch} was rejected, because one with epoch {highest_epoch} "
            "has replaced it. If that one's state is lost, run: hdfs dfsadmin -safemode forceExit"
        )
    if epoch > highest_epoch:
        db.execute("UPDATE cluster SET jobtracker_epoch = ?", (epoch,))


def reset_jobtracker_epoch(db: Connection) -> None:
    db.execute("UPDATE cluster SET jobtracker_epoch = 0")
