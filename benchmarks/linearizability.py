"""Checks a history of concurrent namespace operations for linearizability.

A history is linearizable if each operation can be given one instant, between its start and its
end, at which a sequential namespace would have returned the same result. An operation with an
unknown outcome may take effect at any instant after its start, or never.

The checker replays the starts and ends in time order. It keeps every configuration that the
history so far allows: a namespace, and the pending operations that have already taken effect.
Its cost is linear in the number of operations, and exponential in the number that are pending.
"""

from typing import NamedTuple

OK, NOT_FOUND, EXISTS, UNKNOWN = "ok", "not found", "exists", "unknown"


class Operation(NamedTuple):
    """One call. An entry of the namespace has a path and a value."""

    kind: str  # create, update, remove, rename or read
    path: str
    argument: object  # The value for create and update, and the target path for rename.
    result: object  # OK, NOT_FOUND, EXISTS, UNKNOWN, or the value that a read returned.
    start_time: float
    end_time: float  # Ignored if the result is UNKNOWN.
    client: str = ""


def apply_operation(namespace, operation):
    """Return the next namespace and the result. A namespace is a frozenset of (path, value)."""
    kind, path, argument = operation[:3]
    entries = dict(namespace)
    if kind == "create":
        if path in entries:
            return namespace, EXISTS
        entries[path] = argument
    elif path not in entries:
        return namespace, NOT_FOUND
    elif kind == "read":
        return namespace, entries[path]
    elif kind == "update":
        entries[path] = argument
    elif kind == "remove":
        del entries[path]
    elif kind == "rename":
        if argument in entries:
            return namespace, EXISTS
        entries[argument] = entries.pop(path)
    else:
        raise ValueError(f"Unknown operation kind {kind!r}")
    return frozenset(entries.items()), OK


def find_violation(history):
    """Return the first operation of `history` whose result no order explains, or None.

    The namespace is initially empty. Operations whose times are equal count as concurrent.
    """
    events = [(operation.start_time, False, index) for index, operation in enumerate(history)]
    events += [
        (operation.end_time, True, index)
        for index, operation in enumerate(history)
        if operation.result != UNKNOWN
    ]
    pending, configurations = {}, {(frozenset(), frozenset())}
    for _time, is_end, index in sorted(events):
        if not is_end:
            pending[index] = history[index]
            continue
        configurations = _complete_operation(configurations, pending, index)
        if not configurations:
            return history[index]
        del pending[index]
    return None


def _complete_operation(configurations, pending, completed_index):
    """Return the successors of `configurations` in which `completed_index` has taken effect."""
    successors, visited, stack = set(), set(configurations), list(configurations)
    while stack:
        namespace, applied = stack.pop()
        if completed_index in applied:
            successors.add((namespace, applied - {completed_index}))
            continue
        for index in pending.keys() - applied:
            next_namespace, result = apply_operation(namespace, pending[index])
            configuration = next_namespace, applied | {index}
            if pending[index].result in (result, UNKNOWN) and configuration not in visited:
                visited.add(configuration)
                stack.append(configuration)
    return successors
