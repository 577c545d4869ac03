import asyncio
import threading
from types import SimpleNamespace

import pytest

from howdah.common.errors import HowdahError
from howdah.common.rpc import retry


@pytest.fixture
def delays(monkeypatch):
    """The delays slept so far, on a fake clock."""
    slept = []
    clock = SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append)
    monkeypatch.setattr(retry, "time", clock)
    return slept


@pytest.mark.parametrize(("max_delay", "expected"), [(0, [1] * 8), (4, [1, 2, 4, 4])])
def test_backoff_doubles_up_to_maximum_until_timeout(delays, max_delay, expected):
    backoff = retry.Backoff(1, max_delay, timeout_seconds=8)
    while backoff.wait():
        pass
    assert delays == expected


def test_backoff_timeout_starts_at_first_failure(delays):
    backoff = retry.Backoff(1, timeout_seconds=2)
    delays.append(100)
    assert [backoff.wait() for _ in range(3)] == [True, True, False]


def test_await_with_retry_retries_only_given_error():
    errors, retried = [KeyError(), OSError(), OSError()], []

    async def raise_error():
        raise errors.pop()

    with pytest.raises(KeyError):
        asyncio.run(retry.await_with_retry(raise_error, OSError, 0, retried.append))
    assert len(retried) == 2


def test_reconnect_logs_repeated_error_once_and_reports_rejection(monkeypatch, caplog):
    monkeypatch.setattr(retry, "REJECTED_DELAY_SECONDS", 0)
    errors = [HowdahError("rejected"), ConnectionError("reset"), ConnectionError("reset")]
    stopping = threading.Event()

    def run_session():
        raise errors.pop()

    retry.run_with_reconnect(run_session, "the master", stopping, on_rejected=stopping.set)
    assert caplog.messages == ["reset", "rejected"]
