"""Which errors of a term stop the daemon."""

import asyncio
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from howdah.common.storage.replication import lifecycle
from howdah.common.storage.replication.term import Term


def run_failing_terms(monkeypatch, is_deposed):
    """Run up to two terms that raise KeyError, and return their number."""
    daemon, terms = SimpleNamespace(stopping=threading.Event()), []

    async def serve_term(term):
        terms.append(term)
        if len(terms) == 2:
            daemon.stopping.set()
        raise KeyError("node")

    monkeypatch.setattr(Term, "is_deposed", is_deposed)
    monkeypatch.setattr(lifecycle, "_open_term", lambda *_: nullcontext(Term(daemon, None)))
    try:
        asyncio.run(lifecycle.run_terms(daemon, "namenode", None, serve_term))
    finally:
        daemon.stopping.set()
    return len(terms)


def test_error_of_deposed_term_starts_next_term(monkeypatch):
    assert run_failing_terms(monkeypatch, is_deposed=True) == 2


def test_error_of_active_term_stops_daemon(monkeypatch):
    with pytest.raises((KeyError, ExceptionGroup)):
        run_failing_terms(monkeypatch, is_deposed=False)
