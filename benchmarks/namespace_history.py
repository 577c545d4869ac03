"""Concurrent namespace clients, whose calls are recorded for the linearizability checker.

An entry is an empty directory, and its value is its modification time, which is never reused.
The clients move to a new group of paths every few seconds. Groups share no path, so each is
checked separately, and operations with an unknown outcome do not accumulate.
"""

import getpass
import itertools
import time
from collections import defaultdict
from functools import partial

import grpc

from howdah.client.fs.base import Attributes
from howdah.common.errors import UnreachableError
from howdah.common.rpc.channel import translate_rpc_error
from howdah.protos.generated import namenode_pb2 as pb
from howdah.protos.generated.namenode_pb2_grpc import NameNodeStub
from linearizability import EXISTS, NOT_FOUND, OK, UNKNOWN, Operation, find_violation

ROOT = "/chaos/history"
GROUP_SECONDS, PATHS_PER_GROUP = 5, 3
MAX_DELAY_SECONDS = 0.08
DIRECT_TIMEOUT_SECONDS = 0.5


class History:
    """The recorded operations, by group."""

    def __init__(self, files):
        self._files, self.groups = files, defaultdict(list)
        self.values = itertools.count(1)
        self._start_time = time.monotonic()
        files.mkdir(ROOT, parents=True)

    def get_current_group(self):
        return int((time.monotonic() - self._start_time) / GROUP_SECONDS)

    def record_call(self, group, client, call, kind, path, argument=None):
        """Record `call(kind, path, argument)` as an operation of `client`. Return its result."""
        start_time = time.monotonic()
        try:
            result = call(kind, path, argument)
        except FileNotFoundError:
            result = NOT_FOUND
        except FileExistsError:
            result = EXISTS
        except UnreachableError:
            result = UNKNOWN
        if (kind, result) != ("read", UNKNOWN):  # A failed read has no effect.
            operation = Operation(
                kind, path, argument, result, start_time, time.monotonic(), client
            )
            self.groups[group].append(operation)
        return result

    def verify_all(self):
        """Read each path a last time, so that no lost write is missed, and check each group."""
        for group, operations in self.groups.items():
            for path in list_paths(group):
                call = partial(call_file_system, self._files)
                assert self.record_call(group, "final", call, "read", path) != UNKNOWN
            violation = find_violation(operations)
            assert not violation, "The last of these operations is not linearizable:\n" + "\n".join(
                str(operation)
                for operation in sorted(
                    (each for each in operations if each.start_time <= violation.end_time),
                    key=lambda each: (each is violation, each.end_time),
                )[-30:]
            )


def list_paths(group):
    return [f"{ROOT}/{group}-{index}" for index in range(PATHS_PER_GROUP)]


def call_file_system(files, kind, path, argument):
    match kind:
        case "read":
            return files.stat(path).mtime_ms
        case "create":
            files.mkdir(path, attributes=Attributes(mtime_ms=argument))
        case "update":
            files.set_attributes(path, Attributes(mtime_ms=argument))
        case "rename":
            files.rename(path, argument)
        case "remove":
            files.remove(path)
    return OK


class FollowingClientLoad:
    """Uses the public API, which follows the active NameNode. No call may fail."""

    def __init__(self, history, name, files, rng):
        self._history, self._name, self._rng = history, name, rng
        self._call = partial(call_file_system, files)

    def run_step(self):
        time.sleep(self._rng.uniform(0, MAX_DELAY_SECONDS))
        kind = self._rng.choice(["create", "create", "update", "rename", "remove", "read", "read"])
        group = self._history.get_current_group()
        path, target = self._rng.sample(list_paths(group), 2)
        argument = target if kind == "rename" else next(self._history.values)
        result = self._history.record_call(group, self._name, self._call, kind, path, argument)
        assert result != UNKNOWN, f"{kind} of {path} failed in spite of retries"
        return "namespace call"


class DirectClientLoad:
    """Calls one NameNode in every state, with no retry, so a deposed one is also read.

    Its failed updates have an unknown outcome. To keep them few, it only reads after a failure.
    """

    def __init__(self, history, name, channel, rng):
        self._history, self._name, self._rng = history, name, rng
        self._stub, self._has_failed = NameNodeStub(channel), True

    def run_step(self):
        time.sleep(self._rng.uniform(0, MAX_DELAY_SECONDS))
        kind = "read" if self._has_failed else self._rng.choice(["read", "update", "update"])
        group = self._history.get_current_group()
        path, value = self._rng.choice(list_paths(group)), next(self._history.values)
        result = self._history.record_call(group, self._name, self._call_stub, kind, path, value)
        self._has_failed = result == UNKNOWN
        return "direct call with no result" if self._has_failed else "direct call"

    def _call_stub(self, kind, path, value):
        user = getpass.getuser()
        try:
            if kind == "read":
                request = pb.PathRequest(user=user, path=path)
                return self._stub.GetFileInfo(request, DIRECT_TIMEOUT_SECONDS).mtime_ms
            edit = pb.Edit(path=path, set_attributes=pb.INodeAttributes(mtime_ms=value))
            request = pb.EditRequest(user=user, request_id=value.to_bytes(16), edits=[edit])
            self._stub.ApplyEdits(request, DIRECT_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            raise translate_rpc_error(error, self._name) from None
        return OK
