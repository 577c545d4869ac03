"""Whether a failed task is retried, and after what delay. `job.py` applies the decision.

Only a failure that the job caused can be tolerated. Abandoning a task after an infrastructure
failure or a framework error would drop valid data.
"""

from enum import Enum, auto

from ...protos.generated.task_pb2 import AttemptResult
from .tasks import Phase, Task

MAX_INFRASTRUCTURE_FAILURES = 10  # Per task, because the task itself may crash its workers.
INITIAL_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 4.0


class RetryDecision(Enum):
    """What follows a failed attempt."""

    RETRY = auto()
    ABANDON_TASK = auto()
    FAIL_JOB = auto()


def decide_after_task_failure(task: Task, phase: Phase, result: AttemptResult) -> RetryDecision:
    """Retry `task` up to `max_attempts`, then abandon it if `phase` tolerates another failure."""
    if task.failure_count < phase.policy.max_attempts and not result.failure.certain:
        return RetryDecision.RETRY
    tolerated_percent = phase.policy.tolerated_failures_percent
    if (phase.abandoned_count + 1) * 100 <= tolerated_percent * len(phase.tasks):
        return RetryDecision.ABANDON_TASK
    return RetryDecision.FAIL_JOB


def decide_after_framework_error(
    task: Task, phase: Phase, result: AttemptResult, *, has_untried_worker: bool
) -> RetryDecision:
    """Retry `task` up to `max_attempts`, and once more if `has_untried_worker`."""
    attempt_limit = phase.policy.max_attempts + has_untried_worker
    if task.framework_error_count < attempt_limit and not result.failure.certain:
        return RetryDecision.RETRY
    return RetryDecision.FAIL_JOB


def decide_after_infrastructure_failure(task: Task) -> RetryDecision:
    """Retry `task` up to MAX_INFRASTRUCTURE_FAILURES, whatever its `max_attempts` is."""
    if task.infrastructure_failure_count < MAX_INFRASTRUCTURE_FAILURES:
        return RetryDecision.RETRY
    return RetryDecision.FAIL_JOB


def compute_backoff_seconds(task: Task) -> float:
    """Return how long `task` avoids the workers that failed it, whose daemons may be restarting."""
    backoff_seconds = INITIAL_BACKOFF_SECONDS * 2.0**task.infrastructure_failure_count
    return min(backoff_seconds, MAX_BACKOFF_SECONDS)
