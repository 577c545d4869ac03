"""Per-record loops, written as plain Python functions and compiled by Numba.

A kernel is a function of flat arrays and integers that allocates nothing and releases the GIL.
The same function also runs in the interpreter, so that a small input waits neither for Numba's
import nor for its compiler. Both ways must give the same result, so a kernel keeps every value
within a signed 64-bit integer. Compiled kernels do not check indexes: the caller validates what
comes from outside, and the tests also run with NUMBA_BOUNDSCHECK=1. Numba fails to infer
the type of `:=` in a loop, so kernels do not use it.
"""
