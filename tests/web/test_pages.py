"""The content of the pages, tested without a browser."""

import base64
import gzip
import html
import io
import os
import re
import signal
import zlib

import psutil
import pyarrow
import pytest
import requests
from pyarrow import orc, parquet

from support.clusters.gateway import (
    HTML_PAYLOAD,
    SECRET,
    Gateway,
    crawl_pages,
    parse_job_id,
    parse_tracking_url,
)
from support.clusters.local import wait_until


def extract_text(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def test_failed_job_page_shows_cause_first(failed_job):
    page_text = extract_text(requests.get(failed_job))
    assert (
        page_text.index("Why it failed")
        < page_text.index("ValueError: <img")
        < page_text.index("Timeline")
    )
    assert "python3 mapper.py" in page_text
    assert "/tmp/web/markup" in page_text


def test_failed_job_page_shows_bad_record_as_text(gateway, remote_path):
    gateway.put_file(f"{remote_path}/in", f"1\n2\n{HTML_PAYLOAD}\n4\n".encode())
    paths = ("-input", f"{remote_path}/in", "-output", f"{remote_path}/out")
    result = gateway.cluster.run_streaming(*paths, "-mapper", "awk '/</ { exit 1 }'", check=False)
    page = requests.get(parse_tracking_url(result.stderr))
    assert re.search(rf"Bad record line 3 of \S+{remote_path}/in ", extract_text(page))
    assert f"Its content {HTML_PAYLOAD}" in extract_text(page)
    assert HTML_PAYLOAD not in page.text


def test_job_pages_redact_secrets_and_escape_markup(gateway, failed_job):
    pages = crawl_pages(gateway, failed_job)
    assert {page.status_code for page in pages} == {200}
    all_html = "".join(page.text for page in pages)
    for expected_text in (
        "connecting with",
        "turquoise",
        "API_TOKEN",
        "@db/sales",
        html.escape(HTML_PAYLOAD),
    ):
        assert expected_text in all_html
    assert SECRET not in all_html
    assert HTML_PAYLOAD not in all_html + gateway.get_page("/jobtracker.jsp").text


def test_job_key_authorizes_only_its_job(gateway, failed_job, skewed_job):
    own_job_id, other_job_id, key = (
        parse_job_id(skewed_job),
        parse_job_id(failed_job),
        skewed_job.partition("key=")[2],
    )

    def get_status_code(page, **parameters):
        return requests.get(gateway.url + page, params=parameters | {"key": key}).status_code

    assert get_status_code("/jobconf.jsp", jobid=own_job_id) == 200
    assert get_status_code("/jobdetails.jsp", jobid=other_job_id) == 401
    for page in ("/jobtracker.jsp", "/explorer.html", "/metrics"):
        assert get_status_code(page, jobid=own_job_id) == 401
    other_attempt_id = other_job_id.replace("job", "attempt") + "_m_000000_0"
    assert get_status_code("/taskdetails.jsp", jobid=own_job_id, attemptid=other_attempt_id) == 404
    assert gateway.call_webhdfs("GET", "/", "LISTSTATUS", delegation=key).status_code == 401


def test_job_page_reports_skewed_key(skewed_job):
    page_text = extract_text(requests.get(skewed_job))
    assert "Partitions Skewed" in page_text
    assert f"the one key {HTML_PAYLOAD}" in page_text
    assert "Mine Greetings 1,234" in page_text


URL_STATUS_CASES = {
    "/jobdetails.jsp": 400,
    "/jobdetails.jsp?jobid=job_1_0001": 404,
    "/jobtracker.jsp?offset=-1": 400,
    "/jobtracker.jsp?offset=4000000000": 200,
    "/explorer.html?path=/no/such/file": 404,
    "/explorer.html?path=/a:b": 400,
    "/explorer.html?path=hdfs:///": 200,
    "/explorer.html?path=howdah:///": 200,
    "/explorer.html?path=howdah://no/such/file": 404,
    "/explorer.html?path=hdfs:///no/such/file": 404,
    "/explorer.html?path=file:///": 400,
    "/elsewhere": 404,
}


@pytest.mark.parametrize(("address", "status"), URL_STATUS_CASES.items())
def test_invalid_url_returns_html_page(gateway, address, status):
    response = gateway.get_page(address)
    assert (response.status_code, response.text[:15]) == (status, "<!DOCTYPE html>")


PREVIEWS = {
    "text": (b"one\r\ncaf\xe9 <b>", "one caf\\xe9 <b>"),
    "empty": (b"", "Empty."),
    "binary": (b"SEQ\x06\x00", "00000000 53 45 51 06 00 SEQ.."),
    "compressed.gz": (gzip.compress(b"inside"), "decoded inside"),
    "part.deflate": (zlib.compress(b"inside"), "decoded inside"),
    "truncated.gz": (gzip.compress(b"inside")[:12], "is truncated"),
}


@pytest.mark.parametrize("name", PREVIEWS)
def test_preview_displays_file_content(gateway, remote_path, name):
    content, expected_text = PREVIEWS[name]
    gateway.put_file(f"{remote_path}/{name}", content)
    assert expected_text in extract_text(
        gateway.get_page("/explorer.html", path=f"{remote_path}/{name}")
    )


@pytest.mark.parametrize("output_format", ["TextOutputFormat", "SequenceFileOutputFormat"])
def test_compressed_job_output_is_previewed_as_text(gateway, remote_path, output_format):
    # This output is larger than the prefix that the decoder receives.
    lines = (b"row\t%s\n" % os.urandom(500).hex().encode() for _ in range(20_000))
    gateway.put_file(f"{remote_path}/in", b"first\trow\n" + b"".join(lines))
    gateway.cluster.run_streaming(
        *("-D", "mapreduce.output.fileoutputformat.compress=true"),
        *("-D", "mapreduce.output.fileoutputformat.compress.type=BLOCK"),
        *("-outputformat", f"org.apache.hadoop.mapred.{output_format}"),
        *("-input", f"{remote_path}/in", "-output", f"{remote_path}/out", "-mapper", "cat"),
    )
    name = "part-00000.deflate" if output_format == "TextOutputFormat" else "part-00000"
    page = gateway.get_page("/explorer.html", path=f"hdfs://{remote_path}/out/{name}")
    assert "decoded first row row" in extract_text(page)
    process = psutil.Process(gateway.cluster.list_daemons("web")[0]["pid"])
    if hasattr(process, "memory_maps"):  # macOS has none.
        assert not [m.path for m in process.memory_maps() if re.search("numpy|pyarrow", m.path)]


def test_failed_attempt_input_links_to_preview(gateway, failed_job):
    link = '<a href="/explorer.html?path=/tmp/web/markup"><code>hdfs://'
    page = gateway.get_page("/jobdetails.jsp", jobid=parse_job_id(failed_job))
    assert link in page.text.partition("<dt>Input</dt>")[2].partition("</dd>")[0]
    assert "/explorer.html" not in requests.get(failed_job).text


def test_large_file_preview_is_paginated_and_lists_blocks(gateway, remote_path):
    gateway.put_file(remote_path, b"x" * (1 << 20) + b"the end", blocksize=1 << 20)
    start = extract_text(gateway.get_page("/explorer.html", path=remote_path))
    assert (start.count("datanode-1"), "the end" in start) == (2, False)
    assert "the end" in extract_text(
        gateway.get_page("/explorer.html", path=remote_path, offset=1 << 20)
    )


def test_metrics_cover_every_daemon(gateway, skewed_job):
    metrics = {name.partition("{")[0]: value for name, value in gateway.get_metrics().items()}
    for role in ("namenode", "datanode", "jobtracker", "tasktracker"):
        assert metrics[f"howdah_{role}_up"] == 1
    assert metrics["howdah_datanode_used_bytes"] > 0
    assert metrics["howdah_jobtracker_jobs_succeeded_total"] >= 1
    assert metrics["howdah_tasktracker_succeeded_attempts_total"] >= 5


def test_pages_report_lost_daemons_and_survive_restart(private_cluster):
    private_cluster.run("howdah", "start")
    gateway = Gateway(private_cluster)
    gateway.put_file("/precious", b"only one replica\n")
    result = private_cluster.run_streaming(
        "-input", "/precious", "-output", "/out", "-mapper", "cat"
    )
    job_address = parse_tracking_url(result.stderr).removeprefix(gateway.url)
    assert "Storage Healthy" in extract_text(gateway.get_page("/dfshealth.html"))

    for role in ("jobtracker", "datanode"):
        os.kill(private_cluster.list_daemons(role)[0]["pid"], signal.SIGKILL)
    assert gateway.get_page("/jobtracker.jsp").status_code == 503
    assert gateway.get_metrics()["howdah_jobtracker_up"] == 0
    wait_until(lambda: "/precious" in extract_text(gateway.get_page("/dfshealth.html")))
    assert "No live DataNode" in extract_text(gateway.get_page("/explorer.html", path="/precious"))

    private_cluster.run("howdah", "stop")
    private_cluster.run("howdah", "start")
    gateway = Gateway(private_cluster)
    assert "Succeeded" in extract_text(requests.get(gateway.url + job_address))
    assert parse_job_id(job_address) in gateway.get_page("/jobtracker.jsp").text


@pytest.mark.parametrize(
    "write_table", [parquet.write_table, orc.write_table], ids=["parquet", "orc"]
)
def test_large_table_is_previewed_as_json_lines(gateway, remote_path, write_table):
    padding = [os.urandom(1000) for _ in range(10_000)]  # The last column starts after 8 MiB.
    file = io.BytesIO()
    write_table(pyarrow.table({"padding": padding, "id": range(10_000)}), file)
    gateway.put_file(f"{remote_path}/table", file.getvalue())
    text = extract_text(gateway.get_page("/explorer.html", path=f"{remote_path}/table"))
    assert f'{{"padding":"{base64.b64encode(padding[1]).decode()}","id":1}}' in text
