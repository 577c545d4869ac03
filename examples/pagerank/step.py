"""One round of PageRank, over rows of page, links and rank: step.py map | step.py reduce"""

import os
import sys
from itertools import groupby

DAMPING = 0.85
rows = (line.rstrip("\n").split("\t") for line in sys.stdin if line.strip())

if sys.argv[1] == "map":
    for row in rows:
        page, links, rank = row + ["", "1"][len(row) - 1 :]  # The first round has no ranks yet.
        print(page, "links", links, rank, sep="\t")
        for target in links.split():
            print(target, "share", float(rank) / len(links.split()), sep="\t")
else:
    for page, group in groupby(rows, key=lambda row: row[0]):
        links, old_rank, new_rank = "", 1.0, 1 - DAMPING
        for _, kind, *values in group:
            if kind == "links":
                links, old_rank = values[0], float(values[1])
            else:
                new_rank += DAMPING * float(values[0])
        print(page, links, new_rank, sep="\t")
        if abs(new_rank - old_rank) > float(os.environ["TOLERANCE"]):
            print("reporter:counter:PageRank,Unsettled pages,1", file=sys.stderr)
