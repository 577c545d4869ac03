import pytest

from support.clusters.gateway import HTML_PAYLOAD, SECRET, SUM_REDUCER, Gateway, parse_tracking_url

FAILING_MAPPER = """\
import atexit, os, sys
atexit.register(print, "cleaning up\\n" * 50, file=sys.stderr)
print("connecting with", os.environ["API_TOKEN"], file=sys.stderr)
raise ValueError(next(sys.stdin))
"""


@pytest.fixture(scope="session")
def gateway(cluster):
    return Gateway(cluster)


@pytest.fixture(scope="session")
def failed_job(gateway, tmp_path_factory):
    """The tracking URL of a job with markup in its name and its stderr, and several secrets."""
    mapper = tmp_path_factory.mktemp("failed") / "mapper.py"
    mapper.write_text(FAILING_MAPPER)
    gateway.put_file("/tmp/web/markup", HTML_PAYLOAD.encode())
    result = gateway.cluster.run_streaming(
        *("-D", f"mapreduce.job.name={HTML_PAYLOAD}", "-D", "mapreduce.map.maxattempts=2"),
        *("-D", f"fs.s3a.secret.key={SECRET}-1", "-D", f"db=postgres://ada:{SECRET}-2@db/sales"),
        *("-D", "colour=turquoise", "-cmdenv", f"API_TOKEN={SECRET}-3"),
        *("-cmdenv", f"PLAIN={SECRET}-4", "-mapper", f"python3 mapper.py --password {SECRET}-5"),
        *("-file", mapper, "-input", "/tmp/web/markup", "-output", "/tmp/web/never"),
        check=False,
    )
    assert result.returncode == 1
    return parse_tracking_url(result.stderr)


@pytest.fixture(scope="session")
def skewed_job(gateway):
    lines = [f"key-{number}\t1\n" for number in range(2000)] + [f"{HTML_PAYLOAD}\t1\n"] * 20_000
    gateway.put_file("/tmp/web/skewed", "".join(lines).encode())
    result = gateway.cluster.run_streaming(
        *("-mapper", "sh -c 'echo reporter:counter:Mine,Greetings,1234 >&2; cat'"),
        *("-reducer", SUM_REDUCER, "-numReduceTasks", 4),
        *("-input", "/tmp/web/skewed", "-output", "/tmp/web/sums"),
    )
    return parse_tracking_url(result.stderr)
