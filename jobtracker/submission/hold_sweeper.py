"""Periodic release of the holds that a crash left in the NameNode.

A hold pins a job's input blocks and keeps its staging directory, from planning to finalization.
"""

import asyncio
import logging
from collections.abc import Callable

from ...common.errors import HowdahError, format_error
from ..commit.finalizer import JobFinalizer
from ..journal.journal import Journal
from ..runtime.filesystem_executor import FileSystemExecutor

log = logging.getLogger(__name__)

SWEEP_INTERVAL_SECONDS = 3600


class HoldSweeper:
    """Releases the holds of jobs that are not in `list_active_job_ids()`.

    A hold that is not in `journal` is foreign: another JobTracker may be running its job. It is
    released only on request, unless `owns_all_holds` says that there is no other JobTracker.
    """

    def __init__(
        self,
        list_active_job_ids: Callable[[], set[str]],
        journal: Journal,
        filesystem: FileSystemExecutor,
        finalizer: JobFinalizer,
        *,
        owns_all_holds: bool,
    ) -> None:
        self._list_active_job_ids = list_active_job_ids
        self._journal, self._filesystem, self._finalizer = journal, filesystem, finalizer
        self._owns_all_holds = owns_all_holds
        self._foreign_holds: set[str] = set()  # Job ids, as of the last sweep.

    async def run(self) -> None:
        """Prune the history and release stale holds, now and at every interval."""
        while True:
            self._journal.prune_history()
            try:
                await self._release_stale_holds()
            except (HowdahError, OSError) as error:
                log.warning("Cannot ask the NameNode which jobs it holds: %s", format_error(error))
            await asyncio.sleep(SWEEP_INTERVAL_SECONDS)

    async def _release_stale_holds(self) -> None:
        ended_ids = self._journal.list_holds() - self._list_active_job_ids()
        filesystem = self._filesystem
        held_ids = set(await filesystem.call_with_retry(filesystem.files.list_leased_jobs))
        self._journal.remove_holds(ended_ids - held_ids)
        stale_ids = held_ids - self._list_active_job_ids()
        self._foreign_holds = (
            set() if self._owns_all_holds else stale_ids - self._journal.list_holds()
        )
        for job_id in sorted(self._foreign_holds):
            log.warning(
                "The NameNode holds %s, which another JobTracker submitted. If that JobTracker is "
                "gone for good, free the job's files with: mapred job -kill %s",
                job_id,
                job_id,
            )
        for job_id in stale_ids - self._foreign_holds:
            await self._finalizer.release_hold(job_id)

    async def release_foreign_hold(self, job_id: str) -> bool:
        """Release `job_id` if another JobTracker left it held, and return whether one did."""
        if job_id not in self._foreign_holds:
            return False
        self._foreign_holds.remove(job_id)
        await self._finalizer.release_hold(job_id)
        return True
