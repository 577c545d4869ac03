"""The scheduler, driven by a test. In short attempt ids, a.m3.0 is job a, map 3, attempt 0."""

from howdah.common.fingerprints import hash_map_outputs
from howdah.common.ids import AttemptId
from howdah.jobtracker.scheduler import messages as m
from howdah.jobtracker.scheduler.scheduler import Scheduler
from howdah.protos.generated.job_pb2 import JobSpec, RetryPolicy
from howdah.protos.generated.jobtracker_pb2 import JobStatus
from howdah.protos.generated.task_pb2 import AttemptResult, Progress
from howdah.protos.generated.worker_pb2 import TaskTrackerRegistration

from .simulated_job import check_invariants


def format_job_id(job_name):
    return f"job_{job_name}_0001"


def expand_attempt_id(name):
    job_name, task, number = name.split(".")
    return str(AttemptId(format_job_id(job_name), task[0] == "m", int(task[1:]), int(number)))


def shorten_attempt_id(attempt_id):
    id = AttemptId.parse(attempt_id)
    return f"{id.job_id.split('_')[1]}.{'m' if id.is_map else 'r'}{id.task}.{id.number}"


def build_result(name, outcome=AttemptResult.SUCCEEDED, read=(), **details):
    """`read` has the digest of each map's output, as a reducer found it."""
    return AttemptResult(
        attempt_id=expand_attempt_id(name),
        outcome=outcome,
        input_fingerprint=hash_map_outputs(enumerate(read)),
        **details,
    )


class ScriptedScheduler:
    """Each method returns the launches, kills and final states that follow, as text."""

    def __init__(self, **slots):
        self.scheduler = Scheduler()
        self.now = 0.0
        self.attempt_workers = {}
        self.final_states = []
        for name, count in slots.items():
            self.register_worker(name, count)

    def register_worker(self, name, slots=1, running=(), results=(), **fields):
        """`fields` are further fields of the registration, such as `memory_mb`."""
        registration = TaskTrackerRegistration(
            name=name, address=name, slots=slots, results=results, **{"host": name} | fields
        )
        registration.running_attempt_ids.extend(map(expand_attempt_id, running))
        self.attempt_workers |= dict.fromkeys(running, name)
        return self.dispatch_event(m.WorkerRegistered(registration))

    def lose_worker(self, name):
        return self.dispatch_event(m.WorkerLost(name))

    def submit_job(
        self,
        job_name,
        maps,
        reduces=0,
        priority="NORMAL",
        restart_count=0,
        recovered=(),
        map_resources=None,
        reduce_resources=None,
        **policy,
    ):
        """`maps` is a count, or the size and hosts of each."""
        maps = [(1, ())] * maps if isinstance(maps, int) else maps
        policy = RetryPolicy(**{"max_attempts": 4, "speculative": True} | policy)
        spec = JobSpec(
            reduces=reduces,
            priority=priority,
            map_retries=policy,
            reduce_retries=policy,
            map_resources=map_resources,
            reduce_resources=reduce_resources,
        )
        plans = [m.MapPlan(number, *details) for number, details in enumerate(maps)]
        return self.dispatch_event(
            m.JobAdded(format_job_id(job_name), spec, plans, restart_count, recovered)
        )

    def finish_attempt(self, name, *outcome, **details):
        return self.dispatch_event(
            m.AttemptFinished(self.attempt_workers[name], build_result(name, *outcome, **details))
        )

    def fail_attempt(self, name, **failure):
        return self.finish_attempt(
            name, AttemptResult.FAILED, failure={"message": "oops", **failure}
        )

    def stop_attempt(self, name):
        return self.finish_attempt(name, AttemptResult.KILLED)

    def report_progress(self, name, **progress):
        progress = Progress(attempt_id=expand_attempt_id(name), **progress)
        return self.dispatch_event(m.AttemptProgressed(self.attempt_workers[name], progress))

    def advance_clock(self, seconds):
        descriptions = []
        for _ in range(int(2 * seconds)):
            self.now += 0.5
            descriptions += self.dispatch_event(m.Tick())
        return descriptions

    def dispatch_event(self, event):
        descriptions = []
        for command in self.scheduler.handle_event(event, self.now):
            match command:
                case m.StartAttempt(attempt):
                    self.attempt_workers[shorten_attempt_id(attempt.id)] = attempt.worker
                    descriptions.append(f"{shorten_attempt_id(attempt.id)} on {attempt.worker}")
                case m.KillAttempt(_, attempt_id):
                    descriptions.append(f"kill {shorten_attempt_id(attempt_id)}")
                case m.FinishJob(_, state, successful_attempt_ids):
                    self.final_states.append(command)
                    descriptions.append(
                        " ".join(
                            [
                                JobStatus.State.Name(state),
                                *map(shorten_attempt_id, successful_attempt_ids),
                            ]
                        )
                    )
        check_invariants(self.scheduler)
        return descriptions
