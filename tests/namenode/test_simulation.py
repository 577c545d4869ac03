import pytest

from howdah.common.cluster.epoch_file import EpochFence
from howdah.namenode.blockmanager.replication import ReplicationMonitor
from support.simulators.storage_simulator import InvariantViolationError, Simulation, run_simulation


@pytest.mark.parametrize("first_seed", [0, pytest.param(1000, marks=pytest.mark.slow)])
def test_simulation_is_safe_and_converges(first_seed):
    for seed in range(first_seed, first_seed + 200):
        run_simulation(seed)


def test_simulation_with_two_masters():
    failover_count = sum(run_simulation(seed, masters=2).epoch - 1 for seed in range(50))
    assert failover_count > 50


@pytest.mark.slow
def test_simulation_with_100_nodes():
    run_simulation(0, nodes=100, blocks=2000)


def skip_verification(patch):
    """Delete excess replicas before the retained ones are verified."""
    start_invalidation = ReplicationMonitor._start_invalidation

    def invalidate_immediately(self, block, replicas, move_source):
        if started := start_invalidation(self, block, replicas, move_source):
            self._delete_excess_replicas(block, replicas, self.repairs[block])
        return started

    patch.setattr(ReplicationMonitor, "_start_invalidation", invalidate_immediately)


def delete_unknown_blocks(patch):
    patch.setattr(Simulation, "find_tombstones", lambda self, blocks: blocks)


def keep_stale_replicas(patch):
    patch.setattr(
        "howdah.namenode.blockmanager.blocks_map.BlocksMap.remove_node", lambda self, node: None
    )


def disable_retries(patch):
    patch.setattr(
        ReplicationMonitor, "_finish_repair", lambda self, block, succeeded: self.repairs.pop(block)
    )


def skip_epoch_check(patch):
    patch.setattr(EpochFence, "accept_epoch", lambda self, epoch: None)


INJECTED_FAULTS = {
    skip_epoch_check: "last valid replica",
    skip_verification: "last valid replica",
    delete_unknown_blocks: "unknown to the NameNode",
    keep_stale_replicas: "no progress",
    disable_retries: "no progress",
}


@pytest.mark.parametrize(("inject_fault", "expected_message"), INJECTED_FAULTS.items())
def test_simulator_detects_injected_fault(inject_fault, expected_message, monkeypatch):
    inject_fault(monkeypatch)
    for seed in range(500):
        try:
            run_simulation(seed, masters=2 if inject_fault is skip_epoch_check else 1)
        # A fault may also crash the block manager.
        except (InvariantViolationError, KeyError) as error:
            if expected_message in str(error):
                return
    pytest.fail("No seed detected the injected fault")
