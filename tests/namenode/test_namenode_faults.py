"""NameNode failures: kills, suspension, power loss, a full disk and a lost directory."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from howdah.common.errors import HowdahError
from support.clusters import synced_namenode
from support.clusters.administered import SHORT_TIMEOUTS
from support.clusters.local import LocalCluster, wait_until
from support.clusters.storage import MIB, random_bytes, read_file, write_file


def restart_namenode(storage, settings=SHORT_TIMEOUTS):
    storage.kill("namenode")
    storage.start("namenode", settings=settings)


def list_names(files, path="/"):
    return [status.name for status in files.listdir(path)]


def test_edits_apply_once_across_namenode_kills(storage):
    files = storage.start_with(2, settings=()).files
    rounds, stop = [0, 0, 0], threading.Event()

    def run_client(client):
        write_file(files, f"/{client}/log", b"", parents=True)
        while not stop.is_set():
            write_file(files, f"/{client}/new", b"%d" % rounds[client])
            files.rename(f"/{client}/new", f"/{client}/{rounds[client]}")
            with files.append(f"/{client}/log") as log:
                log.write(b"%d\n" % rounds[client])
            rounds[client] += 1

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(run_client, client) for client in range(3)]
        try:
            for extra in random.Random(0).choices(range(3, 9), k=3):
                target_rounds = sum(rounds) + extra
                wait_until(
                    lambda target_rounds=target_rounds: (
                        sum(rounds) >= target_rounds or any(c.done() for c in clients)
                    )
                )
                restart_namenode(storage, settings=())
        finally:
            stop.set()
    for client, count in enumerate(rounds):
        clients[client].result()
        numbers = [b"%d" % number for number in range(count)]
        assert read_file(files, f"/{client}/log").split() == numbers
        assert [read_file(files, f"/{client}/{number}") for number in range(count)] == numbers


def test_uploads_pins_and_staging_survive_restart(storage):
    files = storage.start_with(1).files
    write_file(files, "/input", b"input")
    (pinned,) = files.pin_files("job", [files.stat("/input")])
    write_file(files, files.get_staging_path("job", "a") + "/part", b"output")
    files.remove("/input")
    with files.create("/upload") as upload:
        upload.write(random_bytes(3 * MIB))
        wait_until(lambda: storage.admin.get_storage_report().open_uploads)
        restart_namenode(storage)
    assert files.list_leased_jobs() == ["job"]
    files.commit_job("job", "/out", ["a"], success_marker=False)
    with files.open_pinned(pinned) as reader:
        assert reader.read() == b"input"
    assert (read_file(files, "/out/part"), read_file(files, "/upload")) == (
        b"output",
        random_bytes(3 * MIB),
    )


def test_abandoned_upload_is_collected_and_cannot_commit(storage):
    files = storage.start_with(1, ["howdah.namenode.lease.seconds=2"]).files
    writer = files.create("/f")
    writer.write(random_bytes(3 * MIB))
    wait_until(lambda: storage.count_replicas())
    wait_until(lambda: not storage.count_replicas())
    with pytest.raises(OSError, match="lease expired"):
        writer.close()
    assert list_names(files) == []


def test_power_loss_preserves_acknowledged_state(storage, tmp_path):
    synced_copy, files = tmp_path / "durable.db", storage.files

    def simulate_power_loss():
        if "namenode" in storage.processes:
            storage.kill("namenode")
            for path in storage.home.glob("namenode/namespace.db*"):
                path.unlink()
            shutil.copy(synced_copy, storage.home / "namenode/namespace.db")
        command = [sys.executable, "-P", synced_namenode.__file__, synced_copy, "namenode"]
        storage.processes["namenode"] = subprocess.Popen(
            command, env=LocalCluster(storage.home).env
        )

    simulate_power_loss()
    storage.start("datanode-1")
    write_file(files, "/input", b"input")
    simulate_power_loss()
    files.pin_files("job", [files.stat("/input")])
    simulate_power_loss()
    write_file(files, files.get_staging_path("job", "successful") + "/part", b"output")
    write_file(files, files.get_staging_path("job", "failed") + "/part", b"discarded")
    files.commit_job("job", "/out", ["successful"], success_marker=True)
    simulate_power_loss()
    assert (read_file(files, "/input"), read_file(files, "/out/part")) == (b"input", b"output")
    files.release_job("job")  # Not synced, but its consequences must be.
    wait_until(lambda: storage.count_replicas() == 2)
    simulate_power_loss()
    assert storage.admin.get_storage_report().blocks == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_full_disk_fails_writes_but_not_reads(storage):
    files = storage.start_with(1).files
    write_file(files, "/f", b"kept")
    pid = storage.processes["namenode"].pid
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    with pytest.raises(OSError, match="Free some space"):
        files.mkdir("/rejected")
    assert read_file(files, "/f") == b"kept"
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    write_file(files, "/g", b"new")
    restart_namenode(storage)
    assert list_names(files) == ["f", "g"]


@pytest.mark.slow
def test_system_suspend_expires_no_lease(storage):
    files = storage.start_with(2, [*SHORT_TIMEOUTS, "howdah.namenode.lease.seconds=8"]).files
    with files.create("/f") as writer:
        writer.write(random_bytes(2 * MIB))
        wait_until(lambda: storage.count_replicas())
        for number, seconds in ((signal.SIGSTOP, 10), (signal.SIGCONT, 0)):
            for process in storage.processes.values():
                process.send_signal(number)
            time.sleep(seconds)
    assert read_file(files, "/f") == random_bytes(2 * MIB)


def test_lost_namespace_is_restored_without_block_loss(storage):
    files = storage.start_with(2, ["howdah.namenode.snapshot.seconds=3600"]).files
    write_file(files, "/old", b"old")
    wait_until(lambda: storage.admin.get_storage_report().checkpoint_ms)
    storage.run_hdfs("dfsadmin", "-saveNamespace")
    write_file(files, "/new", b"too new for the checkpoint")
    os.truncate(storage.home / "datanode-1/namespace.snapshot", 40)
    storage.kill("namenode")
    shutil.rmtree(storage.home / "namenode")
    storage.start("namenode", settings=SHORT_TIMEOUTS)
    wait_until(lambda: len(storage.admin.get_storage_report().rejected_nodes) == 2)
    with pytest.raises(HowdahError, match="hdfs dfsadmin -restore"):
        files.stat("/")

    assert "from datanode-2" in storage.run_hdfs("dfsadmin", "-restore").stdout
    assert (list_names(files), read_file(files, "/old")) == (["old"], b"old")
    assert storage.admin.get_storage_report().safe_mode
    storage.run_hdfs("dfsadmin", "-safemode", "leave")
    write_file(files, "/garbage", b"shows that the collector has run")
    files.remove("/garbage")
    wait_until(lambda: storage.count_replicas() == 4)
    assert [node.unknown_blocks for node in storage.admin.get_storage_report().nodes] == [1, 1]
    assert (
        storage.run_hdfs("dfsadmin", "-deleteUnknownBlocks").stdout == "Deleted 1 unknown blocks\n"
    )
    wait_until(lambda: storage.count_replicas() == 2)
    assert read_file(files, "/old") == b"old"


def test_old_backup_is_detected(storage, tmp_path):
    files = storage.start_with(1).files
    storage.kill("namenode")
    shutil.copytree(storage.home / "namenode", tmp_path / "backup")
    storage.start("namenode", settings=SHORT_TIMEOUTS)
    write_file(files, "/f", b"newer than the backup")
    storage.admin.save_checkpoint()
    storage.kill("namenode")
    shutil.rmtree(storage.home / "namenode")
    (tmp_path / "backup").rename(storage.home / "namenode")
    storage.start("namenode", settings=SHORT_TIMEOUTS)
    wait_until(lambda: storage.admin.get_storage_report().safe_mode)
    storage.admin.restore_checkpoint()
    assert read_file(files, "/f") == b"newer than the backup"


@pytest.mark.slow
def test_local_cluster_is_restored_by_one_command(private_cluster):
    private_cluster.run_dfs("-put", "-", "f", input=b"content")
    private_cluster.run("hdfs", "dfsadmin", "-saveNamespace")
    private_cluster.run("howdah", "stop")
    shutil.rmtree(private_cluster.home / "namenode")
    assert b"dfsadmin -restore" in private_cluster.run_dfs("-ls", check=False).stderr
    private_cluster.run("hdfs", "dfsadmin", "-restore")
    assert private_cluster.run_dfs("-cat", "f").stdout == b"content"
