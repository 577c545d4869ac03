#!/usr/bin/env python3
"""Prints each order with its product's name. It holds one row at a time, however many there are."""

import sys

current_product, name = None, None
for line in sys.stdin:
    product, date, value = line.rstrip("\n").split("\t")
    if date == "0":
        current_product, name = product, value
    else:
        print(
            name if product == current_product else f"(unknown product {product})",
            date,
            value,
            sep="\t",
        )
