"""An HTTP client for a test cluster's web gateway, and helpers for tracking URLs."""

import html
import json
import re
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

import requests

SUM_REDUCER = "awk -F'\\t' '{n[$1] += $2} END {for (k in n) print k \"\\t\" n[k]}'"
HTML_PAYLOAD = "<img src=x onerror=alert(1)>"
SECRET = "hunter2hunter2"


class Gateway:
    """Sends WebHDFS, page and metrics requests to the gateway of `cluster`."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.token = cluster.run("howdah", "token").stdout.decode().strip()
        self.sign_in_link = cluster.run("howdah", "ui").stdout.decode().strip()
        urls = json.loads((cluster.home / "web" / "urls.json").read_text())
        self.url, self.storage_url = urls["jobs"], urls["storage"]
        self.port = int(self.url.rpartition(":")[2])
        self._session = requests.Session()

    def call_webhdfs(
        self, method, path, op, data=None, allow_redirects=True, headers=None, **parameters
    ):
        """Make one WebHDFS request, with the token."""
        return requests.request(
            method,
            f"{self.url}/webhdfs/v1{quote(path)}",
            params={"op": op, "delegation": self.token} | parameters,
            data=data,
            headers=headers,
            allow_redirects=allow_redirects,
        )

    def put_file(self, path, content=b"", **parameters):
        response = self.call_webhdfs("PUT", path, "CREATE", content, **parameters)
        assert response.status_code == 201, response.text

    def start_upload(self, method, path, parameters, framing):
        """Return a socket on which the gateway has asked for an upload's body."""
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(
            f"{method} /webhdfs/v1{path}?{parameters}&data=true&delegation={self.token} "
            f"HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n{framing}\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 100 Continue")
        return connection

    def read_file(self, path, **parameters):
        response = self.call_webhdfs("GET", path, "OPEN", **parameters)
        assert response.status_code == 200, response.text
        return response.content

    def get_page(self, url_path, **parameters):
        """Fetch a page as a browser that has signed in."""
        if not self._session.cookies:
            self._session.get(self.sign_in_link, allow_redirects=False)
        return self._session.get(self.url + url_path, params=parameters)

    def get_metrics(self):
        lines = requests.get(f"{self.url}/metrics", auth=("", self.token)).text.splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}


def crawl_pages(gateway, start):
    """Return every page that can be reached from `start` without signing in."""
    pages, pending_urls = {}, [start]
    while pending_urls:
        if (url := pending_urls.pop()) not in pages:
            pages[url] = requests.get(url)
            links = re.findall('<a [^>]*href="(/[^"]*)"', pages[url].text)
            pending_urls += [gateway.url + html.unescape(link) for link in links]
    return list(pages.values())


def parse_tracking_url(log):
    return re.search(rb"The url to track the job: (\S+)", log)[1].decode()


def parse_job_id(url):
    return re.search("jobid=([^&]+)", url)[1]


@contextmanager
def start_blocked_job(cluster, *args):
    """Yield the tracking URL of a job, which is killed if it is still running afterwards."""
    with cluster.spawn(
        "mapred", "streaming", *args, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as command:
        try:
            yield parse_tracking_url(
                next(line for line in command.stderr if b"url to track" in line)
            )
        finally:
            command.terminate()
            command.communicate()


def write_site_file(directory, settings):
    """Return the environment in which commands and daemons have these properties."""
    properties = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>"
        for name, value in settings.items()
    )
    (directory / "core-site.xml").write_text(f"<configuration>{properties}</configuration>")
    return {"HADOOP_CONF_DIR": str(directory)}
