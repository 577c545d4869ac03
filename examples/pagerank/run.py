"""Ranks pages by their links, running one job a round until no rank moves: run.py LINKS"""

import itertools
import sys
from pathlib import Path

import howdah

with howdah.connect() as cluster:
    directory = f"{cluster.files.home}/examples/pagerank"
    if cluster.files.find(directory):
        cluster.files.remove(directory, recursive=True)
    with cluster.files.create(f"{directory}/0", parents=True) as links:
        links.write(Path(sys.argv[1]).read_bytes())

    for iteration in itertools.count(1):
        job = cluster.jobs.run(
            name=f"PageRank, round {iteration}",
            input=f"{directory}/{iteration - 1}",
            output=f"{directory}/{iteration}",
            files=[str(Path(__file__).with_name("step.py"))],
            mapper="python3 step.py map",
            reducer="python3 step.py reduce",
            env={"TOLERANCE": "0.002"},
        )
        cluster.files.remove(f"{directory}/{iteration - 1}", recursive=True)
        if "PageRank" not in job.counters():
            break

    for page, _, rank in (line.split("\t") for line in job.lines()):
        print(f"{page}\t{float(rank):.2f}")
