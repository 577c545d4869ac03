#!/usr/bin/env python3
"""Prints the store and the amount of each sale, and counts the rows that are not sales."""

import sys

sale_count = malformed_count = 0
for line in sys.stdin.buffer:  # As bytes, so that a store's name may be in any encoding.
    fields = line.strip().split(b"\t")
    if len(fields) == 4:
        sale_count += 1
        sys.stdout.buffer.write(b"%s\t%s\n" % (fields[1], fields[3]))
    elif line.strip():
        malformed_count += 1
        print("reporter:counter:Sales,Malformed rows,1", file=sys.stderr)

if malformed_count and not sale_count:
    sys.exit(
        f"All {malformed_count} rows are malformed. "
        "Expected 4 tab-separated fields: date, store, item, amount."
    )
