"""Job, task and attempt ids, in Hadoop's format."""

from typing import NamedTuple, Self


class AttemptId(NamedTuple):
    """Identifies attempt `number` of a task, as in attempt_<timestamp>_0001_m_000002_0."""

    job_id: str  # job_<digits>_<4 digits>
    is_map: bool
    task: int
    number: int

    @classmethod
    def parse(cls, text: str) -> Self:
        _, timestamp, sequence, kind, task, number = text.split("_")
        return cls(f"job_{timestamp}_{sequence}", kind == "m", int(task), int(number))

    @property
    def task_id(self) -> str:
        return f"task{self.job_id.removeprefix('job')}_{'m' if self.is_map else 'r'}_{self.task:06}"

    def __str__(self) -> str:
        return f"attempt{self.task_id.removeprefix('task')}_{self.number}"
