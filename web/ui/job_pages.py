"""The job and worker pages, at Hadoop 1's URLs."""

import errno
import re
import shlex
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

from aiohttp import web

from ...common.errors import UsageError, make_file_error
from ...protos.generated import jobtracker_pb2 as pb
from ...protos.generated.job_pb2 import JobSpec, TaskProgram
from ...protos.generated.task_pb2 import Counter
from . import charts, filters
from .pages import JOBS_PATH, ROWS_PER_PAGE, PageRequest, create_handler

MAX_RUNNING_JOBS_SHOWN = 200
ATTEMPTS_ON_JOB_PAGE = 8
PHASES = {
    "": pb.ListAttemptsRequest.BOTH,
    "map": pb.ListAttemptsRequest.MAPS,
    "reduce": pb.ListAttemptsRequest.REDUCES,
}
STATES = {"": None} | {name.lower(): value for name, value in pb.AttemptReport.State.items()}
STANDARD_GROUPS = (
    "Map-Reduce Framework",
    "Job Counters",
    "File System Counters",
    "File Input Format Counters",
    "File Output Format Counters",
    "Shuffle Errors",
)


def add_routes(app: web.Application) -> None:
    app.router.add_get(JOBS_PATH, create_handler(render_job_list))
    app.router.add_get("/machines.jsp", create_handler(render_workers))
    app.router.add_get("/jobdetails.jsp", create_handler(render_job, is_job_page=True))
    app.router.add_get("/jobtasks.jsp", create_handler(render_attempt_list, is_job_page=True))
    app.router.add_get("/taskdetails.jsp", create_handler(render_attempt, is_job_page=True))
    app.router.add_get("/jobconf.jsp", create_handler(render_configuration, is_job_page=True))


def render_job_list(page_request: PageRequest) -> web.Response:
    call, stub = page_request.gateway.call_jobtracker, page_request.gateway.jobtracker
    offset, user = page_request.get_integer("offset"), page_request.get_parameter("user")
    running_jobs = pb.ListJobsRequest(running_only=True, user=user, limit=MAX_RUNNING_JOBS_SHOWN)
    page = pb.ListJobsRequest(user=user, offset=offset, limit=ROWS_PER_PAGE)
    return page_request.render_template(
        "jobs.html",
        overview=page_request.gateway.get_jobtracker_overview(),
        running_jobs=call(stub.ListJobs, running_jobs),
        listing=call(stub.ListJobs, page),
        offset=offset,
    )


def render_workers(page_request: PageRequest) -> web.Response:
    return page_request.render_template(
        "workers.html", overview=page_request.gateway.get_jobtracker_overview()
    )


def render_job(page_request: PageRequest) -> web.Response:
    call, stub = page_request.gateway.call_jobtracker, page_request.gateway.jobtracker
    report = _get_job_report(page_request)
    request = pb.JobRequest(job_id=report.status.job_id)
    failed_id = report.status.failed_attempt_id
    return _render_job_template(
        page_request,
        "job.html",
        report,
        failed_attempt=failed_id and call(stub.GetAttempt, pb.AttemptRequest(attempt_id=failed_id)),
        timeline=charts.lay_out_timeline(call(stub.GetTimeline, request)),
        partitions=charts.build_partition_chart(call(stub.GetPartitions, request).partitions),
        running=_list_attempts(page_request, "", "running", 0, ATTEMPTS_ON_JOB_PAGE),
        failed=_list_attempts(page_request, "", "failed", 0, ATTEMPTS_ON_JOB_PAGE),
        warnings=[event.warning for event in report.events if event.warning],
        counters=group_counters(report.counters),
        programs=_describe_programs(report.spec),
    )


def render_attempt_list(page_request: PageRequest) -> web.Response:
    report = _get_job_report(page_request)
    phase, state, offset = (
        page_request.get_parameter("type"),
        page_request.get_parameter("state"),
        page_request.get_integer("offset"),
    )
    if phase not in PHASES or state not in STATES:
        raise UsageError(
            f"Invalid filter type={phase!r}, state={state!r}. The type must be map or reduce, "
            "and the state must be running, succeeded, failed or killed."
        )
    listing = _list_attempts(page_request, phase, state, offset, ROWS_PER_PAGE)
    return _render_job_template(
        page_request, "attempts.html", report, listing=listing, offset=offset
    )


def render_attempt(page_request: PageRequest) -> web.Response:
    report = _get_job_report(page_request)
    attempt_id = page_request.get_parameter("attemptid")
    attempt_prefix = report.status.job_id.replace("job", "attempt")
    if not re.fullmatch(attempt_prefix + "_[mr]_[0-9]{1,9}_[0-9]{1,9}", attempt_id):
        raise make_file_error(errno.ENOENT, attempt_id, "This job has no such attempt")
    request = pb.AttemptRequest(attempt_id=attempt_id)
    attempt_report = page_request.gateway.call_jobtracker(
        page_request.gateway.jobtracker.GetAttempt, request
    )
    counters = group_counters(attempt_report.counters)
    return _render_job_template(
        page_request, "attempt.html", report, attempt=attempt_report, counters=counters
    )


def render_configuration(page_request: PageRequest) -> web.Response:
    report = _get_job_report(page_request)
    sections = {
        "Environment from -cmdenv": _format_settings(report.spec.command_environment),
        "Properties": _format_settings(report.spec.properties),
    }
    return _render_job_template(page_request, "configuration.html", report, sections=sections)


def _format_settings(settings: Mapping[str, bytes]) -> list[tuple[str, str]]:
    """Return `settings` sorted by name, with the commands that Hadoop URL-encodes decoded."""
    rows = [(name, filters.decode_text(value)) for name, value in sorted(settings.items())]
    return [
        (name, unquote_plus(value) if name.endswith(".streamprocessor") else value)
        for name, value in rows
    ]


def group_counters(counters: Iterable[Counter]) -> list[tuple[str, list[Counter]]]:
    """Return `counters` by group: user-defined groups first, then STANDARD_GROUPS in order."""
    groups: dict[str, list[Counter]] = {}
    for counter in sorted(counters, key=lambda counter: (counter.group, counter.name)):
        groups.setdefault(counter.group.strip(), []).append(counter)
    ranks = {name: rank for rank, name in enumerate(STANDARD_GROUPS)}
    return sorted(groups.items(), key=lambda group: ranks.get(group[0], -1))


def _get_job_report(page_request: PageRequest) -> pb.JobReport:
    """Return the report of the job that the parameter jobid names."""
    job_id = page_request.get_parameter("jobid")
    if not re.fullmatch("job_[0-9]{1,20}_[0-9]{1,20}", job_id):
        raise UsageError("The parameter jobid must look like job_1700000000000_0001.")
    request = pb.JobRequest(job_id=job_id)
    return page_request.gateway.call_jobtracker(page_request.gateway.jobtracker.GetJob, request)


def _list_attempts(
    page_request: PageRequest, phase: str, state: str, offset: int, limit: int
) -> pb.AttemptList:
    request = pb.ListAttemptsRequest(
        job_id=page_request.get_parameter("jobid"),
        phase=PHASES[phase],
        state=STATES[state],
        offset=offset,
        limit=limit,
    )
    return page_request.gateway.call_jobtracker(
        page_request.gateway.jobtracker.ListAttempts, request
    )


def _render_job_template(
    page_request: PageRequest, template: str, report: pb.JobReport, **values: Any
) -> web.Response:
    """Render `template` with `values`, and with the variables that job_base.html needs."""
    return page_request.render_template(
        template,
        job=report.status,
        spec=report.spec,
        build_input_url=partial(_build_input_url, page_request),
        **values,
    )


def _build_input_url(page_request: PageRequest, input_range: str) -> str:
    """Return the preview URL for `input_range` (URI:START+LENGTH), or "" unless signed in."""
    match = re.fullmatch(r"(?s)hdfs://[^/]*(/.*):([0-9]+)\+[0-9]+", input_range)
    if not (match and page_request.signed_in):
        return ""
    return page_request.build_url("/explorer.html", path=match[1], offset=int(match[2]))


def _describe_programs(spec: JobSpec) -> list[tuple[str, str]]:
    programs = {"Mapper": spec.mapper, "Combiner": spec.combiner, "Reducer": spec.reducer}
    return [
        (role, _describe_program(program))
        for role, program in programs.items()
        if program.WhichOneof("program")
    ]


def _describe_program(program: TaskProgram) -> str:
    if program.HasField("command"):
        return shlex.join(map(filters.decode_text, program.command.argv))
    return (
        filters.format_enum(program, "builtin")
        if program.HasField("builtin")
        else "field selection"
    )
