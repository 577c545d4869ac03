"""The table of jobs in progress."""

import asyncio
from collections.abc import Iterator, Mapping

from .job_in_progress import JobInProgress


class JobTable(Mapping[str, JobInProgress]):
    """Each job by id, from its submission or recovery until it has moved to the history."""

    def __init__(self) -> None:
        self._jobs: dict[str, JobInProgress] = {}
        self._non_empty = asyncio.Event()

    def __getitem__(self, job_id: str) -> JobInProgress:
        return self._jobs[job_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._jobs)

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, job: JobInProgress) -> None:
        self._jobs[job.id] = job
        self._non_empty.set()

    def remove(self, job_id: str) -> None:
        del self._jobs[job_id]
        if not self._jobs:
            self._non_empty.clear()

    async def wait_until_non_empty(self) -> None:
        await self._non_empty.wait()
