#!/usr/bin/env python3
"""Prints one response time for each page."""

import sys
from itertools import groupby

rows = (line.rstrip("\n").split("\t") for line in sys.stdin)
for page, page_rows in groupby(rows, key=lambda row: row[0]):
    print(page, min(int(milliseconds) for _, milliseconds in page_rows), sep="\t")
