"""How many tasks a second the scheduler assigns, on one core, with simulated workers.

python benchmarks/scale/scheduler_scale.py [--workers 1000] [--maps 100000] [--memory-mb 0]
"""

import argparse
import time
from collections import deque
from random import Random

from howdah.common.fingerprints import hash_map_outputs
from howdah.jobtracker.scheduler import messages as m
from howdah.jobtracker.scheduler.scheduler import Scheduler
from howdah.protos.generated.job_pb2 import JobSpec, RetryPolicy
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from howdah.protos.generated.task_pb2 import AttemptResult
from howdah.protos.generated.worker_pb2 import TaskTrackerRegistration

SLOTS = 8
WORKER_MEMORY_MB = 16384
REDUCES = 10
TASK_SECONDS = 4
TARGET_TASKS_PER_SECOND = 20_000


def make_job(hosts, maps, memory_mb):
    random = Random(1)
    plans = [m.MapPlan(n, 128 << 20, tuple(random.choices(hosts, k=3))) for n in range(maps)]
    policy = RetryPolicy(max_attempts=4, speculative=True)
    spec = JobSpec(reduces=REDUCES, map_retries=policy, reduce_retries=policy)
    spec.map_resources.memory_mb = spec.reduce_resources.memory_mb = memory_mb
    return m.JobAdded("job_1_0001", spec, plans)


def run_benchmark(workers, maps, memory_mb=0):
    """Return the attempts, and the CPU seconds from submission to completion, the driver's too."""
    hosts = [f"host{number}" for number in range(workers)]
    scheduler = Scheduler()
    for host in hosts:
        scheduler.handle_event(
            m.WorkerRegistered(
                TaskTrackerRegistration(
                    name=host, host=host, address=host, slots=SLOTS, memory_mb=WORKER_MEMORY_MB
                )
            ),
            0,
        )
    fingerprint = hash_map_outputs((number, b"same") for number in range(maps))
    events, attempts, now, last_tick = deque([make_job(hosts, maps, memory_mb)]), [], 0.0, 0.0
    started = time.process_time()
    while True:
        now += TASK_SECONDS / (workers * SLOTS)
        if now - last_tick > 0.5:
            events.appendleft(m.Tick())
            last_tick = now
        for command in scheduler.handle_event(events.popleft(), now):
            if isinstance(command, m.StartAttempt):
                attempts.append(attempt := command.attempt)
                result = AttemptResult(
                    attempt_id=attempt.id, digest=b"same", input_fingerprint=fingerprint
                )
                events.append(m.AttemptFinished(attempt.worker, result))
            elif isinstance(command, m.FinishJob):
                assert (command.state, len(command.successful_attempt_ids)) == (
                    JobStatus.SUCCEEDED,
                    maps + REDUCES,
                )
                return attempts, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--maps", type=int, default=100_000)
    parser.add_argument("--memory-mb", type=int, default=0, help="the request of each task")
    options = parser.parse_args()
    attempts, seconds = run_benchmark(options.workers, options.maps, options.memory_mb)
    local = sum(attempt.is_data_local for attempt in attempts) / options.maps
    print(
        f"{len(attempts):,} tasks on {options.workers:,} workers in {seconds:.2f} CPU seconds: "
        f"{len(attempts) / seconds:,.0f} a second (target {TARGET_TASKS_PER_SECOND:,}); "
        f"{local:.1%} of maps local"
    )


if __name__ == "__main__":
    main()
