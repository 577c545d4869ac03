"""Prometheus metrics for every daemon. The masters' reports include their workers' state."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from aiohttp import web
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, exposition
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..client.failover_admin import MasterStatus
from ..common.cluster.discovery import MASTER_ROLES
from ..common.errors import HowdahError
from ..protos.generated.jobtracker_pb2 import JobTrackerOverview
from ..protos.generated.namenode_pb2 import DataNodeReport, StorageReport
from .gateway import GATEWAY, Gateway
from .tokens import secrets_match
from .webhdfs.handler import get_credential

RPC_TIMEOUT_SECONDS = 3  # Per master, so that two timeouts fit Prometheus's default 10 s.

Report = TypeVar("Report")
MetricDefinition = tuple[str, str, Callable[[Report], float]]  # Name, help text and getter.

NAMENODE_METRICS: list[MetricDefinition[StorageReport]] = [
    ("start_time_seconds", "Start time", lambda report: report.started_ms / 1000),
    ("safe_mode", "Whether safe mode is on", lambda report: report.safe_mode),
    ("files", "Total files", lambda report: report.files),
    ("directories", "Total directories", lambda report: report.directories),
    ("blocks", "Total blocks", lambda report: report.blocks),
    (
        "under_replicated_blocks",
        "Under-replicated blocks",
        lambda report: report.under_replicated_blocks,
    ),
    (
        "corrupt_blocks",
        "Blocks with a corrupt replica",
        lambda report: report.blocks_with_corrupt_replicas,
    ),
    ("missing_blocks", "Blocks with no valid replica", lambda report: report.missing_blocks),
    (
        "copies_in_progress",
        "Pending block replications",
        lambda report: report.pending_replications,
    ),
    ("open_uploads", "Uploads in progress", lambda report: report.open_uploads),
    (
        "snapshot_time_seconds",
        "Time of the latest checkpoint",
        lambda report: report.checkpoint_ms / 1000,
    ),
]
FAILOVER_METRICS: list[MetricDefinition[MasterStatus]] = [
    ("ha_up", "Whether it responds", lambda master: master.state != "unreachable"),
    ("ha_active", "Whether it is active and serving", lambda master: master.is_serving),
    ("ha_healthy", "Whether it serves or could take over", lambda master: master.is_healthy),
]
LAG_METRICS: list[MetricDefinition[MasterStatus]] = [
    ("ha_lag_entries", "Commits that it has yet to apply", lambda master: master.lag_entries or 0),
]
DATANODE_METRICS: list[MetricDefinition[DataNodeReport]] = [
    ("up", "Whether it is connected", lambda node: node.state == DataNodeReport.LIVE),
    ("draining", "Whether it is decommissioning", lambda node: node.decommissioning),
    ("capacity_bytes", "Disk capacity", lambda node: node.usage.capacity),
    ("used_bytes", "Space used by blocks", lambda node: node.usage.used),
    ("available_bytes", "Space available for blocks", lambda node: node.usage.available),
    ("blocks", "Stored replicas", lambda node: node.blocks),
]
JOBTRACKER_METRICS: list[MetricDefinition[JobTrackerOverview]] = [
    ("start_time_seconds", "Start time", lambda report: report.started_ms / 1000),
    ("open_jobs", "Jobs in progress", lambda report: report.jobs_in_progress),
    ("pending_tasks", "Tasks that wait for a slot", lambda report: report.pending_tasks),
]
TASKTRACKER_METRICS: list[MetricDefinition[JobTrackerOverview.Worker]] = [
    ("up", "Whether it is connected", lambda worker: worker.alive),
    ("avoided", "Whether it is blacklisted", lambda worker: worker.blacklisted),
    ("slots", "Task slots", lambda worker: worker.slots),
    ("busy_slots", "Slots in use", lambda worker: worker.busy_slots),
    (
        "succeeded_attempts_total",
        "Attempts that succeeded",
        lambda worker: worker.succeeded_attempts,
    ),
    ("failed_attempts_total", "Attempts that failed", lambda worker: worker.failed_attempts),
]


def add_routes(app: web.Application) -> None:
    registry = CollectorRegistry()
    registry.register(_ClusterCollector(app[GATEWAY]))
    ProcessCollector(namespace="howdah_web", registry=registry)

    async def handle_scrape(request: web.Request) -> web.Response:
        gateway, secret = app[GATEWAY], get_credential(request).secret
        keys = (gateway.cluster.metrics_key, gateway.cluster.pages_key)
        if not (gateway.tokens.is_valid(secret) or any(secrets_match(secret, key) for key in keys)):
            message = "Send the key that `howdah token --metrics` prints, as a bearer token.\n"
            return web.Response(status=401, text=message, headers={"WWW-Authenticate": "Bearer"})
        encode, content_type = exposition.choose_encoder(request.headers.get("Accept", ""))
        body = await asyncio.to_thread(encode, registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    app.router.add_get("/metrics", handle_scrape)


class _ClusterCollector(Collector):
    """Queries both masters on each scrape."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def collect(self) -> Iterator[Metric]:
        yield from _collect_master_metrics(
            "namenode", self._gateway.get_storage_report, _build_storage_metrics
        )
        yield from _collect_master_metrics(
            "jobtracker", self._gateway.get_jobtracker_overview, _build_jobtracker_metrics
        )
        if masters := self._gateway.list_masters():
            yield from _build_failover_metrics(masters)


def _collect_master_metrics(
    role: str,
    fetch_report: Callable[[float], Report],
    build_metrics: Callable[[Report], Iterable[Metric]],
) -> list[Metric]:
    """Return howdah_`role`_up, and the master's other metrics if `fetch_report` succeeds."""
    try:
        metrics = list(build_metrics(fetch_report(RPC_TIMEOUT_SECONDS)))
    except HowdahError:
        metrics = []
    return [GaugeMetricFamily(f"howdah_{role}_up", "Whether it responds", bool(metrics)), *metrics]


def _build_failover_metrics(masters: list[MasterStatus]) -> Iterator[Metric]:
    for role in MASTER_ROLES:
        reports = [
            ({"id": master.service_id, "address": master.address}, master)
            for master in masters
            if master.role == role
        ]
        yield from _build_metric_families(role.lower(), FAILOVER_METRICS, reports)
        reports = [(labels, master) for labels, master in reports if master.lag_entries is not None]
        yield from _build_metric_families(role.lower(), LAG_METRICS, reports)


def _build_storage_metrics(report: StorageReport) -> Iterator[Metric]:
    yield from _build_metric_families("namenode", NAMENODE_METRICS, [({}, report)])
    nodes = [
        ({"node": node.location.node, "host": node.location.host}, node) for node in report.nodes
    ]
    yield from _build_metric_families("datanode", DATANODE_METRICS, nodes)


def _build_jobtracker_metrics(overview: JobTrackerOverview) -> Iterator[Metric]:
    yield from _build_metric_families("jobtracker", JOBTRACKER_METRICS, [({}, overview)])
    for name, total in sorted(overview.totals.items()):
        description = f"{name.replace('_', ' ').capitalize()} since start-up"
        yield CounterMetricFamily(f"howdah_jobtracker_{name}", description, total)
    workers = [({"node": worker.name, "host": worker.host}, worker) for worker in overview.workers]
    yield from _build_metric_families("tasktracker", TASKTRACKER_METRICS, workers)


def _build_metric_families(
    role: str,
    definitions: list[MetricDefinition[Report]],
    reports: list[tuple[dict[str, str], Report]],
) -> Iterator[Metric]:
    """Yield a family for each of `definitions`, with a sample for each (labels, report)."""
    for name, description, get_value in definitions:
        family_class = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = family_class(f"howdah_{role}_{name}", description)
        for labels, report in reports:
            family.add_sample(f"howdah_{role}_{name}", labels, get_value(report))
        yield family
