"""Runs the real block manager against simulated DataNodes and networks, with seeded faults.

    cd tests && python -m support.simulators.storage_simulator --seeds 10000
    cd tests && python -m support.simulators.storage_simulator --seeds 1 --nodes 1000 --blocks 20000

Safety is checked at every deletion: only a tombstoned block loses its last valid replica, and a
block unknown to the NameNode loses none. Liveness is checked after the faults stop: each block has
exactly its target replicas, the blocks map is accurate, and no timeout is pending.

A stream preserves order, as in gRPC. It may stall, duplicate a message, lose a result, or break
with messages in flight, and its two ends detect a break at different times. Different streams, the
writers' commits and a node's results are reordered freely.

With two masters, the standby applies the log late, and takes over when the active master has been
killed, suspended or partitioned from etcd for a lease period. The deposed master cannot commit, but
goes on commanding DataNodes until it learns of its deposition. The standby must issue no command,
and its blocks map must converge too.
"""

import argparse
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from howdah.common.cluster.epoch_file import EpochFence, StaleEpochError
from howdah.namenode.blockmanager import messages
from howdah.namenode.blockmanager.block_manager import BlockManager
from howdah.namenode.blockmanager.datanodes import DataNodeDescriptor, DataNodeState
from howdah.namenode.blockmanager.messages import Outcome
from howdah.namenode.blockmanager.replication import COMMAND_TIMEOUT_SECONDS
from howdah.protos.generated.files_pb2 import Replica
from howdah.protos.generated.namenode_pb2 import DiskUsage

STEPS_PER_SECOND = 3
DEAD_NODE_TIMEOUT_SECONDS = 5
KEEPALIVE_SECONDS = 8
LEASE_SECONDS = 2
# No protocol tolerates the loss of a replica between its verification and the deletion that relies
# on it, so a replica gets no fault for this long after a verification.
FAULT_FREE_SECONDS = 40


class InvariantViolationError(AssertionError):
    """A safety or liveness check failed."""


@dataclass(eq=False)
class Stream:
    """One DataNode session, with the messages in flight in each direction."""

    to_namenode: deque = field(default_factory=deque)
    to_datanode: deque = field(default_factory=deque)
    pending_commands: list = field(default_factory=list)  # Received, and done in any order.
    stalled_until: float = 0
    broken: bool = False


@dataclass(eq=False)
class DataNode:
    """A simulated DataNode's disk and connection."""

    name: str
    host: str
    disk: dict = field(default_factory=dict)  # Maps each block to whether its replica is valid.
    known_corrupt: set = field(default_factory=set)
    verified_at: dict = field(default_factory=dict)
    running: bool = True
    is_disk_full: bool = False
    streams: dict = field(default_factory=dict)  # By master.
    fence: EpochFence = field(default_factory=EpochFence)

    def send_event(self, event):
        for stream in self.streams.values():
            stream.to_namenode.append(event)

    def store_replica(self, block):
        self.disk[block] = True
        self.known_corrupt.discard(block)
        self.send_event(messages.IncrementalBlockReport(self.name, stored=[block]))

    def discard_replica(self, block):
        self.disk.pop(block, None)
        self.known_corrupt.discard(block)
        self.send_event(messages.IncrementalBlockReport(self.name, lost=[block]))

    def verify_replica(self, block):
        if block not in self.disk:
            self.discard_replica(block)
            return Outcome.ABSENT
        if not self.disk[block]:
            self.known_corrupt.add(block)
            self.send_event(messages.IncrementalBlockReport(self.name, corrupt=[block]))
            return Outcome.CORRUPT
        return Outcome.VALID


@dataclass(eq=False)
class Master:
    """A NameNode's current term."""

    block_manager: BlockManager | None = None
    streams: dict = field(default_factory=dict)  # By node name, as this master sees them.
    epoch: int = 0
    applied_count: int = 0  # Entries of the log.
    suspended_until: float = 0
    isolated_until: float = 0  # It cannot reach etcd, because it is suspended or partitioned.


class Simulation:
    """`masters` NameNodes and `nodes` DataNodes, whose scheduling is determined by `seed`."""

    def __init__(self, seed, nodes, masters):
        self.random = Random(seed)
        self.now = 0.0
        hosts = [f"host{self.random.randrange(nodes)}" for _ in range(nodes)]
        self.datanodes = {f"n{n}": DataNode(f"n{n}", host) for n, host in enumerate(hosts)}
        # The NameNodes' durable state, and the events by which a standby learns of its changes.
        self.replication, self.tombstones = {}, set()
        self.members, self.decommissioning, self.safe_mode = {}, set(), False
        self.log = []
        self.forgotten_blocks = set()  # Lost from the namespace by a restore.
        self.lossy = True
        self.masters = [Master() for _ in range(masters)]
        self.epoch, self.lease_expiry = 0, 0
        self.restart_all_masters()

    @property
    def block_manager(self):
        return self.leader.block_manager

    @property
    def can_commit(self):
        return not self.block_manager.is_standby and self.leader.isolated_until <= self.now

    def restart_all_masters(self):
        for master in self.masters:
            master.suspended_until = master.isolated_until = 0
            self.start_term(master)
        self._elect_master(self.masters[0])

    def start_term(self, master):
        """Discard the state of `master`, and load it again as a standby."""
        for node in self.datanodes.values():
            self.break_stream(node, master)
        master.streams, master.epoch, master.applied_count = {}, 0, len(self.log)
        master.block_manager = BlockManager(
            map(self._make_descriptor, self.members),
            self.replication.items(),
            dead_node_timeout_seconds=DEAD_NODE_TIMEOUT_SECONDS,
            safe_mode=self.safe_mode,
            random=self.random,
            is_standby=True,
        )

    def _make_descriptor(self, name):
        location = Replica(node=name, host=self.datanodes[name].host)
        return DataNodeDescriptor(
            location, decommissioning=name in self.decommissioning, state=self.members[name]
        )

    def _run_master(self, master):
        """Renew the lease of `master`, end its deposed term, or let it follow the log."""
        if master.isolated_until > self.now:
            return
        if master.block_manager.is_standby:
            self._apply_log(master, self.random.randint(master.applied_count, len(self.log)))
            if self.lease_expiry <= self.now:
                self._elect_master(master)
        elif master is self.leader:
            self.lease_expiry = self.now + LEASE_SECONDS
        else:
            self.start_term(master)

    def _apply_log(self, master, entry_count):
        for event in self.log[master.applied_count : entry_count]:
            if isinstance(event, messages.DataNodeRemoved):
                if event.node in master.streams:
                    self.break_stream(self.datanodes[event.node], master)
                    self._disconnect_datanode(master, event.node)
                if event.node not in master.block_manager.nodes:
                    continue
            self._deliver_event(master, event)
        master.applied_count = entry_count

    def _elect_master(self, master):
        """Make `master` active, as `DataNodeManager.become_active` does."""
        self._apply_log(master, len(self.log))
        nodes = master.block_manager.nodes
        for name in self.members:
            self._deliver_event(master, messages.DataNodeRecordChanged(self._make_descriptor(name)))
        for name in sorted(nodes.keys() - self.members.keys() - master.streams.keys()):
            self._deliver_event(master, messages.DataNodeRemoved(name))
        self.epoch += 1
        self.leader, master.epoch, self.lease_expiry = master, self.epoch, self.now + LEASE_SECONDS
        for stream in master.streams.values():
            stream.to_datanode.append((master.epoch, None))
        self._deliver_event(master, messages.BecameActive())
        for name, node in nodes.items():
            if node.is_live:
                self._store_member(master, name, DataNodeState.STALE)

    def _store_member(self, master, name, state):
        if master is self.leader and not master.block_manager.is_standby:
            self.members[name] = state
            self.log.append(messages.DataNodeRecordChanged(self._make_descriptor(name)))

    def dispatch_event(self, event):
        """Deliver `event` to the active master, and log the change that it reports, if any."""
        match event:
            case messages.BlocksTombstoned(blocks):
                self.log.append(messages.BlockRecordsChanged([], blocks))
            case messages.BlocksAllocated([block]) | messages.BlockCommitted(block):
                self.log.append(
                    messages.BlockRecordsChanged([(block, self.replication[block])], [])
                )
            case messages.ReplicationChanged([block], replication):
                self.log.append(messages.BlockRecordsChanged([(block, replication)], []))
            case messages.DecommissioningChanged(name):
                self.log.append(messages.DataNodeRecordChanged(self._make_descriptor(name)))
            case messages.DataNodeRemoved() | messages.SafeModeChanged():
                self.log.append(event)
        self._deliver_event(self.leader, event)

    def _deliver_event(self, master, event):
        for command in master.block_manager.handle_event(event):
            if master.block_manager.is_standby:
                raise InvariantViolationError(f"the standby issued {command}")
            if isinstance(command, messages.RecordDeadNode):
                self._store_member(master, command.node, DataNodeState.DEAD)
            elif isinstance(command, messages.FindTombstones):
                if blocks := self.find_tombstones(command.blocks):
                    self._deliver_event(master, messages.TombstonesFound(command.node, blocks))
            elif not isinstance(command, messages.FinishMove):
                master.streams[command.node].to_datanode.append((master.epoch, command))

    def find_tombstones(self, blocks):
        return [block for block in blocks if block in self.tombstones]

    def run_second(self, between_steps=lambda: None):
        """Simulate one second, and call `between_steps` before each step."""
        for _ in range(STEPS_PER_SECOND):
            between_steps()
            self.now += 1 / STEPS_PER_SECOND
            nodes = self.random.sample([*self.datanodes.values()], len(self.datanodes))
            for master in self.masters:
                for node in nodes:
                    self._run_datanode(node, master)
                    self._receive_events(master, node.name)
                self._run_master(master)
        for master in self.masters:
            if master.suspended_until <= self.now and master.block_manager.needs_ticks:
                self._deliver_event(master, messages.Tick())

    def _deliver_messages(self, stream, queue):
        while queue and stream.stalled_until <= self.now and self.random.random() < 0.8:
            yield queue[0] if self.lossy and self.random.random() < 0.05 else queue.popleft()

    def _receive_events(self, master, name):
        stream = master.streams.get(name)
        if not (stream and (stream.to_namenode or stream.broken)):
            return
        if master.suspended_until > self.now:
            return
        for event in self._deliver_messages(stream, stream.to_namenode):
            if isinstance(event, messages.FullBlockReport):
                self._store_member(master, name, DataNodeState.STALE)
            self._deliver_event(master, event)
        if stream.broken and self.random.random() < 0.3:
            self._disconnect_datanode(master, name)

    def _disconnect_datanode(self, master, name):
        del master.streams[name]
        self._deliver_event(master, messages.DataNodeDisconnected(name))

    def _run_datanode(self, node, master):
        stream = node.streams.get(master)
        if not stream or (stream.broken and self.random.random() < 0.3):
            node.streams.pop(master, None)
            if node.running and master.suspended_until <= self.now and self.random.random() < 0.5:
                self._connect_datanode(node, master)
            return
        if stream.to_datanode:
            for epoch, command in self._deliver_messages(stream, stream.to_datanode):
                self._receive_command(node, stream, epoch, command)
        while stream.pending_commands and self.random.random() < 0.7:
            command = stream.pending_commands.pop(
                self.random.randrange(len(stream.pending_commands))
            )
            execute = (
                self._execute_fetch
                if isinstance(command, messages.FetchReplica)
                else self._execute_verify
            )
            result = messages.CommandCompleted(command.command_id, *execute(node, command))
            if not (self.lossy and self.random.random() < 0.002):
                stream.to_namenode.append(result)

    def _receive_command(self, node, stream, epoch, command):
        """Start `command`, which is None if it only announces `epoch`."""
        try:
            node.fence.accept_epoch(epoch)
        except StaleEpochError:
            if isinstance(command, messages.FetchReplica | messages.VerifyReplica):
                result = messages.CommandCompleted(command.command_id, Outcome.FAILED)
                stream.to_namenode.append(result)
            return
        if isinstance(command, messages.DeleteReplicas):
            for block in command.blocks:
                self._delete_replica(node, block)
        elif command:
            stream.pending_commands.append(command)

    def _connect_datanode(self, node, master):
        if node.name in master.streams:
            self._disconnect_datanode(master, node.name)
        node.streams[master] = master.streams[node.name] = stream = Stream()
        # The free space differs between sessions, so two masters may retain different replicas.
        usage = DiskUsage(available=self.random.randrange(100))
        location = Replica(node=node.name, host=node.host)
        self._deliver_event(master, messages.DataNodeConnected(location, "", usage))
        stream.to_namenode.append(
            messages.FullBlockReport(node.name, list(node.disk), sorted(node.known_corrupt))
        )

    def _execute_verify(self, node, command):
        node.verified_at[command.block] = self.now
        return node.verify_replica(command.block), []

    def _execute_fetch(self, node, command):
        corrupt = []
        for source in map(self.datanodes.get, () if node.is_disk_full else command.sources):
            if source.running and source.disk.get(command.block):
                node.store_replica(command.block)
                return Outcome.VALID, corrupt
            if source.running and command.block in source.disk:
                corrupt.append(source.name)
        return Outcome.FAILED, corrupt

    def _delete_replica(self, node, block):
        if block in self.forgotten_blocks:
            raise InvariantViolationError(
                f"{node.name} deleted {block}, which is unknown to the NameNode"
            )
        if block not in self.tombstones and self.get_valid_holders(block) == [node]:
            raise InvariantViolationError(f"{node.name} deleted the last valid replica of {block}")
        node.discard_replica(block)

    def get_valid_holders(self, block):
        return [node for node in self.datanodes.values() if node.disk.get(block)]

    def break_stream(self, node, master):
        """Break the stream between `node` and `master`. Some messages in flight still arrive."""
        if stream := node.streams.get(master):
            stream.broken = True
            for queue in (stream.to_namenode, stream.to_datanode):
                for _ in range(self.random.randint(0, len(queue))):
                    queue.pop()
            node.streams[master] = Stream(
                deque(), deque(stream.to_datanode), stream.pending_commands, broken=True
            )
            stream.stalled_until = 0

    def stop_datanode(self, node):
        for master in self.masters:
            self.break_stream(node, master)
        node.running = False
        node.streams.clear()


def needs_active_master(action):
    """Mark `action` as an operation that is skipped while no master can commit."""
    action.needs_active_master = True
    return action


class FaultInjector:
    """Applies random operations and faults, the `do_` methods, to `simulation`."""

    def __init__(self, simulation):
        self.simulation = simulation
        self.random = simulation.random
        self.uploads = []
        self.blocks = []
        self._action_names = [name for name in dir(self) if name.startswith("do_")]

    def inject_fault(self):
        action = getattr(self, self.random.choice(self._action_names))
        if self.simulation.can_commit or not hasattr(action, "needs_active_master"):
            with suppress(IndexError):  # There was nothing to choose from.
                action()

    def _choose_node(self):
        return self.random.choice([*self.simulation.datanodes.values()])

    def _choose_member(self):
        return self.random.choice([*self.simulation.members])

    def _choose_block(self):
        return self.random.choice([block for block, n in self.simulation.replication.items() if n])

    def _choose_replica(self):
        block = self._choose_block()
        return self.random.choice(self.simulation.get_valid_holders(block)), block

    def _may_lose_replica(self, node, block):
        """Return whether a correct block manager can tolerate losing `block` on `node`."""
        simulation = self.simulation
        recently_verified = (
            simulation.now - node.verified_at.get(block, -FAULT_FREE_SECONDS) < FAULT_FREE_SECONDS
        )
        return block in simulation.tombstones or (
            not recently_verified and len(simulation.get_valid_holders(block)) > 1
        )

    @needs_active_master
    def do_upload(self):
        simulation, block = self.simulation, b"%016d" % len(self.blocks)
        self.blocks.append(block)
        simulation.replication[block] = 0
        simulation.dispatch_event(messages.BlocksAllocated([block]))
        names = self.random.sample([*simulation.datanodes], min(3, len(simulation.datanodes)))
        pipeline = [simulation.datanodes[name] for name in names[: self.random.randint(1, 3)]]
        for node in pipeline:
            node.store_replica(block)
        self.uploads.append((block, [node.name for node in pipeline]))
        if self.random.random() < 0.7:
            self.do_commit()

    @needs_active_master
    def do_commit(self):
        block, nodes = self.uploads.pop()
        if block in self.simulation.replication:
            self.simulation.replication[block] = self.random.choice((1, 1, 2, 3))
            self.simulation.dispatch_event(
                messages.BlockCommitted(block, self.simulation.replication[block], nodes)
            )

    @needs_active_master
    def do_remove(self):
        if self.random.random() < 0.3:
            block = self.random.choice([*self.simulation.replication])
            del self.simulation.replication[block]
            self.simulation.tombstones.add(block)
            self.simulation.dispatch_event(messages.BlocksTombstoned([block]))

    @needs_active_master
    def do_set_replication(self):
        block = self._choose_block()
        self.simulation.replication[block] = self.random.randint(1, 4)
        self.simulation.dispatch_event(
            messages.ReplicationChanged([block], self.simulation.replication[block])
        )

    @needs_active_master
    def do_read(self):
        node, block = self._choose_node(), self._choose_block()
        if node.disk.get(block) is False or self.random.random() < 0.3:  # A reader may be wrong.
            self.simulation.dispatch_event(messages.BadBlockReported(block, node.name))

    def do_corrupt_replica(self):
        node, block = self._choose_replica()
        if self._may_lose_replica(node, block):
            node.disk[block] = False

    def do_lose_file(self):
        node, block = self._choose_replica()
        if self._may_lose_replica(node, block):
            del node.disk[block]

    def do_crash(self):
        node = self._choose_node()
        self.simulation.stop_datanode(node)
        if self.random.random() < 0.3 and all(self._may_lose_replica(node, b) for b in node.disk):
            node.disk.clear()
            node.known_corrupt.clear()

    def do_restart(self):
        self.random.choice(
            [n for n in self.simulation.datanodes.values() if not n.running]
        ).running = True

    def do_partition(self):
        self._partition_stream(self._choose_node(), self.random.choice(self.simulation.masters))

    def _partition_stream(self, node, master):
        stream, seconds = node.streams.get(master), self.random.uniform(0, 2 * KEEPALIVE_SECONDS)
        if seconds > KEEPALIVE_SECONDS:
            self.simulation.break_stream(node, master)
        elif stream and stream.stalled_until < self.simulation.now - 1:
            stream.stalled_until = self.simulation.now + seconds

    def do_fail_master(self):
        """Kill, suspend or partition one of two masters."""
        simulation = self.simulation
        master = self.random.choice([simulation.leader, *simulation.masters])
        if len(simulation.masters) == 1 or master.isolated_until > simulation.now - 3:
            return
        seconds = self.random.uniform(0, 2 * KEEPALIVE_SECONDS)
        fault = self.random.choice(("kill", "suspend", "partition", "partition"))
        master.isolated_until = simulation.now + seconds
        if fault != "partition":
            master.suspended_until = master.isolated_until
        if fault == "kill":
            simulation.start_term(master)
        for node in simulation.datanodes.values():
            if fault == "suspend" and seconds > KEEPALIVE_SECONDS:
                simulation.break_stream(node, master)
            elif fault == "partition" and self.random.random() < 0.3:
                self._partition_stream(node, master)

    def do_fill_disk(self):
        self._choose_node().is_disk_full = self.random.random() < 0.3

    @needs_active_master
    def do_decommission(self):
        name, decommissioning = self._choose_member(), self.random.random() < 0.3
        if decommissioning and len(self.simulation.decommissioning) + 1 >= len(
            self.simulation.members
        ):
            return
        (
            self.simulation.decommissioning.add
            if decommissioning
            else self.simulation.decommissioning.discard
        )(name)
        self.simulation.dispatch_event(messages.DecommissioningChanged(name, decommissioning))

    @needs_active_master
    def do_remove_node(self):
        if (
            name := self._choose_member()
        ) not in self.simulation.leader.streams and not self.simulation.decommissioning:
            del self.simulation.members[name]
            self.simulation.dispatch_event(messages.DataNodeRemoved(name))

    @needs_active_master
    def do_move(self):
        node, block = self._choose_replica()
        self.simulation.dispatch_event(
            messages.MoveRequested(block, node.name, self._choose_node().name)
        )

    @needs_active_master
    def do_safe_mode(self):
        self.simulation.safe_mode = self.random.random() < 0.1
        self.simulation.dispatch_event(messages.SafeModeChanged(self.simulation.safe_mode))

    @needs_active_master
    def do_crash_namenode(self):
        simulation = self.simulation
        if self.random.random() > 1 / (len(simulation.datanodes) * len(simulation.masters)):
            return
        if self.random.random() < 0.3:  # Restore a checkpoint that lacks a new block.
            self.do_upload()
            del simulation.replication[self.blocks[-1]]
            simulation.forgotten_blocks.add(self.blocks[-1])
        simulation.restart_all_masters()

    def stop_faults(self):
        """End all faults, except that one node may stay dead if no block depends on it."""
        simulation = self.simulation
        while not simulation.can_commit:
            simulation.run_second()
        while self.uploads:
            self.do_commit()
        simulation.lossy = simulation.safe_mode = False
        simulation.dispatch_event(messages.SafeModeChanged(False))
        for node in simulation.datanodes.values():
            node.running, node.is_disk_full = True, False
        dead_node = self._choose_node()
        others = simulation.datanodes.keys() - simulation.decommissioning - {dead_node.name}
        if others and all(self._may_lose_replica(dead_node, block) for block in dead_node.disk):
            simulation.stop_datanode(dead_node)
            dead_node.disk.clear()
        for node in simulation.datanodes.values():  # One pass of the block scanner.
            for block in self.blocks:
                node.verify_replica(block)


def find_pending_work(simulation):
    """Return a description of why `simulation` has not converged, or None."""
    running = [node for node in simulation.datanodes.values() if node.running]
    serving = {node.name for node in running} - simulation.decommissioning
    holders = {block: [] for block in simulation.replication}
    for node in running:
        for block, is_valid in node.disk.items():
            if block in simulation.tombstones or (block in holders and not is_valid):
                return f"{node.name} still has an obsolete replica of {block}"
            holders.get(block, []).append(node.name)
    for block, replication in simulation.replication.items():
        replicas = simulation.block_manager.blocks_map.get(block)
        if (list(replicas.valid), replicas.corrupt) != (sorted(holders[block]), ()):
            return f"{block} is on {holders[block]}, but the map has {replicas}"
        if len(serving.intersection(holders[block])) != min(replication, len(serving)):
            return f"{block} has replication {replication}, but is on {holders[block]}"
        replaced = len(serving) >= min(
            replication, len(simulation.members.keys() - simulation.decommissioning)
        )
        if replaced and simulation.decommissioning.intersection(holders[block]):
            return f"{block} is still on a decommissioning node"
    if simulation.block_manager.needs_ticks:
        return "the block manager still needs ticks"
    return find_standby_difference(simulation)


def find_standby_difference(simulation):
    """Return how the other master differs from the active one in its live replicas, or None."""
    for master in simulation.masters:
        if master is simulation.leader:
            continue
        standby = master.block_manager
        if not standby.is_standby or len(standby.blocks_map) != len(simulation.replication):
            return "the standby has not caught up"
        for block in simulation.replication:
            expected, replicas = (
                simulation.block_manager.blocks_map.get(block),
                standby.blocks_map.get(block),
            )
            for name, node in simulation.datanodes.items():
                replicas = replicas if node.running or not replicas else replicas.without_node(name)
            if replicas != expected:
                return f"{block} has {expected}, but the standby has {replicas}"
    return None


def run_simulation(seed, nodes=None, blocks=8, seconds=60, masters=1):
    """Inject faults for `seconds`, run until convergence, and return the simulation."""
    simulation = Simulation(seed, nodes or Random(seed).randint(2, 7), masters)
    injector = FaultInjector(simulation)
    for _ in range(blocks):
        injector.do_upload()
    fault_rate = simulation.random.uniform(0.2, 1)

    def inject_faults():
        for _ in range(1 + len(simulation.datanodes) // 100):
            if simulation.random.random() < fault_rate:
                injector.inject_fault()

    try:
        for _ in range(seconds):
            simulation.run_second(inject_faults)
        injector.stop_faults()
        for _ in range(COMMAND_TIMEOUT_SECONDS + 200 + blocks // 10):
            simulation.run_second()
            if not simulation.block_manager.needs_ticks and not find_pending_work(simulation):
                return simulation
        raise InvariantViolationError(f"no progress: {find_pending_work(simulation)}")
    except Exception as error:
        error.add_note(f"seed {seed}, at {simulation.now:.1f} s")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--nodes", type=int, help="by default 2 to 7, by the seed")
    parser.add_argument("--blocks", type=int, default=8)
    parser.add_argument("--masters", type=int, choices=(1, 2), default=2)
    options = parser.parse_args()
    for seed in range(options.first, options.first + options.seeds):
        run_simulation(seed, options.nodes, options.blocks, masters=options.masters)
    print(f"{options.seeds} seeds passed")


if __name__ == "__main__":
    main()
