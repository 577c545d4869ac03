#!/usr/bin/env python3
# /// script
# dependencies = ["jmespath"]
# ///
"""Prints the page and the response time of each request in a JSON log."""

import json
import sys

import jmespath

FIELDS = jmespath.compile("[request.page, response.ms]")

for line in sys.stdin:
    print(*FIELDS.search(json.loads(line)), sep="\t")
