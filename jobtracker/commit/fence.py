"""The check that stops a deposed JobTracker's work on a job's output."""

import asyncio
import time

from ...common.errors import UnreachableError
from ...common.storage.replication.term import Term

POLL_INTERVAL_SECONDS = 0.05


class DeposedError(Exception):
    """The term has ended. It is no OSError, so that nothing takes it for a failure of the job."""


class TermFence:
    """Lets work pass while `term` holds its lease. Without etcd, or without `term`, all passes.

    A process can be suspended just after the check, so each committer must also make the one
    operation that follows harmless.
    """

    def __init__(self, term: Term | None = None) -> None:
        self._term = term
        self.epoch = term.epoch if term else 0

    @property
    def is_active(self) -> bool:
        """Whether no other JobTracker can have been elected."""
        try:
            if self._term:
                self._term.check_active()
        except UnreachableError:
            return False
        return True

    def check_not_deposed(self) -> None:
        if self._term and self._term.is_deposed:
            raise DeposedError(f"The JobTracker's term with epoch {self.epoch} has ended.")

    def block_until_active(self) -> None:
        """Block while etcd is unreachable. Raise DeposedError once the term has ended."""
        while not self.is_active:
            self.check_not_deposed()
            time.sleep(POLL_INTERVAL_SECONDS)

    async def wait_until_active(self) -> None:
        """Like `block_until_active`, on the event loop."""
        while not self.is_active:
            self.check_not_deposed()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)


NO_FENCE = TermFence()
