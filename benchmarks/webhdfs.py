"""Time one large file through WebHDFS with curl, beside -put and -get.

python benchmarks/webhdfs.py [--megabytes 1000] [--rounds 3]
"""

import argparse
import filecmp
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_RATIO = 2


def run_command(*argv):
    return subprocess.run([*map(str, argv)], check=True, stdout=subprocess.PIPE, text=True).stdout


def time_command(*argv):
    os.sync()  # The previous command's dirty pages must not be written during this one.
    start = time.perf_counter()
    run_command(*argv)
    return time.perf_counter() - start


def measure_transfers(source, copy, round_count):
    """Return the best time of each command."""
    daemons = json.loads(run_command("howdah", "status", "--json"))["daemons"]
    url = next(daemon["address"] for daemon in daemons if daemon["role"] == "web") + "/webhdfs/v1"
    curl = ("curl", "-fsSL", "-u", ":" + run_command("howdah", "token").strip())
    run_command(*curl, f"{url}/?op=GETFILESTATUS")  # The gateway loads on its first request.
    # Each interface reads what the other wrote.
    commands = {
        "-put": ("hdfs", "dfs", "-put", source, "/by-shell"),
        "CREATE": (*curl, "-T", source, f"{url}/by-web?op=CREATE"),
        "-get": ("hdfs", "dfs", "-get", "/by-web", copy),
        "OPEN": (*curl, "-o", copy, f"{url}/by-shell?op=OPEN"),
    }
    times = {name: [] for name in commands}
    for _ in range(round_count):
        for name, argv in commands.items():
            times[name].append(time_command(*argv))
            if copy in argv:
                if not filecmp.cmp(source, copy, shallow=False):
                    sys.exit(f"{name} returned bytes that differ from the uploaded file.")
                copy.unlink()
        run_command("hdfs", "dfs", "-rm", "/by-shell", "/by-web")
    return {name: min(seconds) for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        source, generator = Path(directory, "source"), random.Random(0)
        with source.open("wb") as file:
            file.writelines(generator.randbytes(10**6) for _ in range(options.megabytes))
        os.environ["HOWDAH_HOME"] = f"{directory}/home"
        os.environ.pop("HADOOP_CONF_DIR", None)
        try:
            run_command("howdah", "start")
            best = measure_transfers(source, Path(directory, "copy"), options.rounds)
        finally:
            run_command("howdah", "stop")
    for web, shell in [("CREATE", "-put"), ("OPEN", "-get")]:
        ratio = best[web] / best[shell]
        print(
            f"{web:6} {best[web]:5.2f} s   {shell} {best[shell]:5.2f} s   "
            f"ratio {ratio:.2f} (target: at most {TARGET_RATIO})"
        )


if __name__ == "__main__":
    main()
