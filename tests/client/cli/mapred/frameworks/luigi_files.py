"""Use each of luigi's file operations below the directory given, and then remove it."""

import sys
from pathlib import Path

from luigi.contrib import hdfs

root = sys.argv[1]
client = hdfs.HdfsClient()
text = Path("text").read_text()

assert not client.exists(root)
client.mkdir(f"{root}/a")
client.put("text", f"{root}/a/one")
client.copy(f"{root}/a/one", f"{root}/a/two")
client.move(f"{root}/a/two", f"{root}/b/two")
client.touchz(f"{root}/b/empty")
client.chmod(root, "750", recursive=True)

listing = client.listdir(root, ignore_directories=True, include_size=True, recursive=True)
sizes = {path.removeprefix(root): size for path, size in listing}
assert sizes == {"/a/one": len(text), "/b/empty": 0, "/b/two": len(text)}, sizes
assert int(client.count(root)["file_count"]) == 3

client.getmerge(f"{root}/b", "merged")
assert Path("merged").read_text() == text
client.remove(root, skip_trash=True)
