"""The checker on which the failover chaos run relies."""

import itertools
import random
import runpy

import pytest

from support.fixtures.install import CHECKOUT

checker = runpy.run_path(str(CHECKOUT / "benchmarks/linearizability.py"))
Operation, find_violation = checker["Operation"], checker["find_violation"]
apply_operation = checker["apply_operation"]

# A row is (kind, path, argument, result, start_time, end_time). Each history follows CREATE_A.
CREATE_A = ("create", "a", 1, "ok", 0, 1)
VALID_HISTORIES = {
    "sequential operations": [
        ("create", "a", 2, "exists", 2, 3),
        ("rename", "a", "b", "ok", 4, 5),
        ("update", "a", 3, "not found", 6, 7),
        ("read", "b", None, 1, 8, 9),
        ("remove", "b", None, "ok", 10, 11),
        ("read", "b", None, "not found", 12, 13),
    ],
    "reads overlap a write": [
        ("update", "a", 2, "ok", 2, 9),
        ("read", "a", None, 1, 3, 4),
        ("read", "a", None, 2, 5, 6),
    ],
    "concurrent writes apply in reverse order": [
        ("update", "a", 2, "ok", 2, 5),
        ("update", "a", 3, "ok", 3, 6),
        ("read", "a", None, 2, 7, 8),
    ],
    "unknown write never applies": [
        ("update", "a", 2, "unknown", 2, 3),
        ("read", "a", None, 1, 4, 5),
    ],
    "unknown write applies after its timeout": [
        ("update", "a", 2, "unknown", 2, 3),
        ("read", "a", None, 1, 4, 5),
        ("read", "a", None, 2, 6, 7),
    ],
}
# The last row is the violation.
INVALID_HISTORIES = {
    "lost write": [("read", "a", None, "not found", 2, 3)],
    "lost write lets a second create succeed": [("create", "a", 2, "ok", 2, 3)],
    "stale read": [("update", "a", 2, "ok", 2, 3), ("read", "a", None, 1, 4, 5)],
    "stale read after a newer read": [
        ("update", "a", 2, "ok", 2, 9),
        ("read", "a", None, 2, 3, 4),
        ("read", "a", None, 1, 5, 6),
    ],
    "two masters accept the same remove": [
        ("remove", "a", None, "ok", 2, 4),
        ("remove", "a", None, "ok", 3, 5),
    ],
    "retry reports its own first attempt": [("create", "b", 2, "exists", 2, 3)],
    "rename is not atomic": [
        ("rename", "a", "b", "ok", 2, 9),
        ("read", "b", None, 1, 3, 4),
        ("read", "a", None, 1, 5, 6),
    ],
    "rename replaces its target": [
        ("create", "b", 2, "ok", 2, 3),
        ("rename", "a", "b", "ok", 4, 5),
    ],
    "unknown write is rolled back after a read": [
        ("update", "a", 2, "unknown", 2, 3),
        ("read", "a", None, 2, 4, 5),
        ("read", "a", None, 1, 6, 7),
    ],
    "unknown write applies twice": [
        ("update", "a", 2, "unknown", 2, 3),
        ("read", "a", None, 2, 4, 5),
        ("update", "a", 3, "ok", 6, 7),
        ("read", "a", None, 2, 8, 9),
    ],
    "unknown write applies before its start": [
        ("update", "a", 2, "unknown", 4, 5),
        ("read", "a", None, 2, 2, 3),
    ],
}


@pytest.mark.parametrize("rows", VALID_HISTORIES.values(), ids=VALID_HISTORIES)
def test_linearizable_history_is_accepted(rows):
    assert find_violation([Operation(*row) for row in (CREATE_A, *rows)]) is None


@pytest.mark.parametrize("rows", INVALID_HISTORIES.values(), ids=INVALID_HISTORIES)
def test_violation_is_reported(rows):
    history = [Operation(*row) for row in (CREATE_A, *rows)]
    assert find_violation(history) == history[-1]
    assert find_violation(history[:-1]) is None


def is_valid_order(order):
    namespace = frozenset()
    for index, operation in enumerate(order):
        namespace, result = apply_operation(namespace, operation)
        if operation.result not in (result, "unknown") or any(
            later.result != "unknown" and later.end_time < operation.start_time
            for later in order[index:]
        ):
            return False
    return True


def generate_history(rng):
    """Return five overlapping operations, with the results of their order in the list."""
    history, namespace = [], frozenset()
    for value in range(5):
        kind = rng.choice(["create", "create", "update", "remove", "rename", "read"])
        path, target = rng.sample("ab", 2)
        start_time = value + rng.randint(-3, 3)
        argument = target if kind == "rename" else value
        operation = Operation(kind, path, argument, None, start_time, start_time + rng.randrange(3))
        namespace, result = apply_operation(namespace, operation)
        history.append(operation._replace(result=result if rng.random() < 0.8 else "unknown"))
    return history


def test_checker_agrees_with_exhaustive_search():
    outcomes = set()
    for seed in range(300):
        history = generate_history(random.Random(seed))
        # An unknown operation that never applies is equivalent to one that applies last.
        expected = any(map(is_valid_order, itertools.permutations(history)))
        assert (find_violation(history) is None) == expected, seed
        outcomes.add(expected)
    assert outcomes == {True, False}
