"""The commands that the README and the tutorial show, and the examples that they run."""

import codecs
import re
import shlex
import shutil
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import duckdb
import pandas
import pytest

from support.clusters.local import LocalCluster
from support.fixtures.wheels import build_offline_environment, repackage_distribution

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
SEPARATOR = "--- next command ---\n"


def count_words(text):
    return Counter(re.findall(r"[^\W\d_]+", text.lower()))


def test_readme_first_command_prints_word_counts(cluster):
    command = re.search(r"^uv run (\S+)", (ROOT / "README.md").read_text(), re.MULTILINE)[1]
    ranked = sorted(count_words((ROOT / "LICENSE").read_text()).items(), key=lambda p: (-p[1], p))
    for _ in range(2):
        printed = cluster.run(ROOT / command).stdout.decode()
        assert printed == "".join(f"{word}\t{count}\n" for word, count in ranked[:10])


def test_readme_job_counts_lines_and_words(private_cluster):
    script = re.search(r"```sh\n(hdfs .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    printed = private_cluster.run("bash", "-e", "-c", script, cwd=ROOT).stdout.split()
    text = (ROOT / "LICENSE").read_text()
    assert [int(count) for count in printed[:2]] == [text.count("\n"), len(text.split())]


def check_tutorial_chapters(cluster, chapters, **options):
    """Run the commands of `chapters` in one shell, and compare what they print with the text."""
    blocks = re.findall(r"```console\n(.*?)```", "".join(chapters), re.DOTALL)
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:[^$].*\n)*)", "".join(blocks), re.MULTILINE)
    script = f"printf -- {shlex.quote(SEPARATOR)}\n".join(command for command, _ in steps)

    outputs = cluster.run("bash", "-e", "-c", script, **options).stdout.decode()

    for (command, printed), output in zip(steps, outputs.split(SEPARATOR), strict=True):
        assert printed in (output, "...\n"), command


def read_tutorial_chapters(needs_bucket):
    chapters = (ROOT / "docs/tutorial.md").read_text().split("\n## ")
    return [chapter for chapter in chapters if ("$BUCKET" in chapter) == needs_bucket]


@pytest.mark.skipif(not shutil.which("ruby"), reason="Ruby is not installed")
def test_tutorial_output_matches_docs(private_cluster, tmp_path):
    repackage_distribution(tmp_path, "jmespath")
    env = build_offline_environment(tmp_path) | {"UV_FIND_LINKS": str(tmp_path)}
    env["TMPDIR"] = str(tmp_path)
    private_cluster.run("howdah", "start")  # With the shared kernel cache, unlike `env`.
    chapters = read_tutorial_chapters(needs_bucket=False)
    check_tutorial_chapters(private_cluster, chapters, cwd=EXAMPLES, env=env)


def test_tutorial_converts_logs_in_s3_to_parquet_by_day(cluster, bucket, tmp_path):
    chapters = read_tutorial_chapters(needs_bucket=True)
    env = bucket.env | {"BUCKET": bucket.name}
    check_tutorial_chapters(cluster, chapters, cwd=EXAMPLES / "logs", env=env)

    for path, content in bucket.read_objects("tutorial/requests/").items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(content)
    days = {"2026-03-01": ["/", "/kettle", "/lamp"], "2026-03-02": ["/cart", "/teapot"]}
    expected = [(day, url) for day, urls in days.items() for url in urls]
    frame = pandas.read_parquet(tmp_path)
    assert sorted(zip(frame["day"], frame["url"], strict=True)) == expected
    query = f"SELECT day::VARCHAR, url FROM '{tmp_path}/*/*.parquet' ORDER BY ALL"
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    assert database.sql(query).fetchall() == expected


FILE_VARIANTS = {
    "crlf": ("utf-8", lambda data: data.replace(b"\n", b"\r\n")),
    "old mac": ("utf-8", lambda data: data.replace(b"\n", b"\r")),
    "byte-order mark": ("utf-8", lambda data: codecs.BOM_UTF8 + data),
    "no final newline": ("utf-8", lambda data: data.rstrip()),
    "empty rows": ("utf-8", lambda data: data.replace(b"0\n", b"0\n\n") + b"\n"),
    "latin-1": ("latin-1", lambda data: data.decode().encode("latin-1")),
}


@pytest.mark.parametrize(("encoding", "convert"), FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_sales_job_accepts_common_file_variants(cluster, tmp_path, remote_path, encoding, convert):
    source = tmp_path / "März sales (1).tsv"
    source.write_bytes(convert((EXAMPLES / "sales/sales.tsv").read_bytes()))
    cluster.run_dfs("-mkdir", "-p", f"{remote_path}/año fiscal")
    cluster.run_dfs("-put", source, f"{remote_path}/año fiscal")
    cluster.run_streaming(
        *("-D", "howdah.input.skip.header.lines=1", "-mapper", "mapper.py"),
        *(
            "-reducer",
            "reducer.py",
            "-input",
            f"{remote_path}/año fiscal",
            "-output",
            f"{remote_path}/out",
        ),
        cwd=EXAMPLES / "sales",
    )
    totals = cluster.run_dfs("-cat", f"{remote_path}/out/part-*").stdout.decode(encoding)
    assert totals == "Lisbon\t170.65\nSão Paulo\t64.25\nZürich\t187.50\n"


def test_sales_job_fails_when_every_row_is_malformed(cluster, remote_path):
    comma_separated = (EXAMPLES / "sales/sales.tsv").read_bytes().replace(b"\t", b",")
    cluster.run_dfs("-put", "-", remote_path, input=comma_separated)
    result = cluster.run_streaming(
        *("-D", "mapreduce.map.maxattempts=1", "-mapper", "mapper.py", "-reducer", "reducer.py"),
        *("-input", remote_path, "-output", f"{remote_path}-out"),
        cwd=EXAMPLES / "sales",
        check=False,
    )
    assert result.returncode == 1
    assert b"Expected 4 tab-separated fields" in result.stderr


def test_titles_are_fetched_by_more_mappers_than_cores(private_cluster, tmp_path):
    barrier = threading.Barrier(8)

    class PageHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            barrier.wait(60)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"<TITLE>\n Caf&eacute; {self.path[1:]}</TITLE>".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), PageHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{number}" for number in range(8)]
        (tmp_path / "urls").write_text("\r\n".join([*urls, "", "not a URL"]))
        result = private_cluster.run(
            EXAMPLES / "titles/run.sh", tmp_path / "urls", env={"no_proxy": "*"}
        )
        server.shutdown()

    assert result.stdout.decode() == "".join(f"{url}\tCafé {url[-1]}\n" for url in urls)
    assert b"Not fetched=1" in result.stderr


@pytest.mark.slow
def test_word_count_with_mrjob(install, tmp_path):
    with LocalCluster(tmp_path / "home", install(extras="mrjob")) as cluster:
        script = EXAMPLES / "wordcount/with_mrjob.py"
        result = cluster.run("python", script, "-r", "hadoop", ROOT / "LICENSE", cwd=tmp_path)
    expected = count_words((ROOT / "LICENSE").read_text())
    assert sorted(result.stdout.decode().splitlines()) == sorted(
        f'"{w}"\t{n}' for w, n in expected.items()
    )
