import pytest

import howdah


@pytest.fixture
def dfs(cluster, remote_path, tmp_path):
    """Run the shell in tmp_path, and return (status, stdout, stderr). $D is a new directory."""

    def run(*args, **options):
        args = [str(arg).replace("$D", remote_path) for arg in args]
        completed = cluster.run_dfs(*args, check=False, cwd=tmp_path, **options)
        streams = (
            stream.decode(errors="surrogateescape")
            for stream in (completed.stdout, completed.stderr)
        )
        return completed.returncode, *(text.replace(remote_path, "$D") for text in streams)

    return run


@pytest.fixture
def files(cluster, monkeypatch):
    """The same cluster through the library, which is quicker for creating fixtures."""
    monkeypatch.setenv("HOWDAH_HOME", str(cluster.home))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    monkeypatch.delenv("HADOOP_USER_NAME", raising=False)
    with howdah.connect() as connection:
        yield connection.files


@pytest.fixture
def store(files, remote_path):
    """Make $D, and return a function that puts a file below it."""

    def store_file(name, content=b"", **options):
        with files.create(f"{remote_path}/{name}", parents=True, **options) as writer:
            writer.write(content)

    files.mkdir(remote_path, parents=True)
    return store_file
