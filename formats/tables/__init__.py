"""Parquet and ORC tables, which programs read and write as one JSON object a line.

`reading` converts Arrow's columns to JSON text, and `writing` converts JSON text to Arrow's
columns. Both work a column at a time, in kernels and Arrow's casts. The modules at this level
import neither NumPy nor Arrow, so the client and the JobTracker may use them.
"""
