"""The k-way merge: a tournament tree of losers, with offset-value codes.

Each run's next entry has a code relative to the entry that beat it: the index of the first word in
which it differs, and that word. Of two codes relative to the same entry, the lower belongs to the
lower key, so most matches compare two integers. Only equal codes need the keys. A node is a code
followed by its run's number, so equal keys leave in the order of their runs.

`nodes[0]` is the winner, and `nodes[i]` the loser of the match between the children 2i and 2i + 1.
Run r is leaf `len(nodes) + r`. Its block is in `arena`: `cursors[r]` is the offset of its current
entry, and `ends[r]` the end of the block.
"""

from ....formats.kernels.arrays import (
    BoolArray,
    ByteArray,
    Int32Array,
    Int64Array,
    MutableByteArray,
)
from ....formats.kernels.dispatch import inline, kernel
from ....formats.kernels.intrinsics import prefetch_byte
from ....formats.kernels.memory import copy_bytes, load_prefix, measure_common_prefix
from .entries import (
    DUPLICATE,
    LONG_HEADER_BYTES,
    MAX_WORD_INDEX,
    WORD_BYTES,
    find_differing_word,
    read_header,
    write_header,
)

RUN_BITS = 12
MAX_RUNS = 1 << RUN_BITS
_RUN_MASK = MAX_RUNS - 1
_INDEX_SHIFT = RUN_BITS + 3 + 8 * WORD_BYTES  # Below it: the word, its length and the run.
_EXHAUSTED = (1 << 63) - MAX_RUNS  # The code of a run that has no more entries.
_VACANT = -1

# What `merge_entries` stopped for. Any other value is a run that needs its next block.
FINISHED, OUTPUT_FULL = -1, -2


@inline
def _encode_node(arena: ByteArray, start: int, key_length: int, word_index: int, run: int) -> int:
    """Return the node of `run`, whose sort key is at `start`. A duplicate's code is 0."""
    if word_index >= MAX_WORD_INDEX:
        return (word_index == MAX_WORD_INDEX) * (1 << _INDEX_SHIFT) | run
    length = min(key_length - WORD_BYTES * word_index, WORD_BYTES)
    word = load_prefix(arena, start + WORD_BYTES * word_index, length) >> 24
    return DUPLICATE - 1 - word_index << _INDEX_SHIFT | (word << 3 | length) << RUN_BITS | run


@inline
def _get_word_index(node: int) -> int:
    return DUPLICATE if node < MAX_RUNS else DUPLICATE - 1 - (node >> _INDEX_SHIFT)


@inline
def _read_node(arena: ByteArray, cursors: Int64Array, ends: Int64Array, run: int) -> int:
    if cursors[run] == ends[run]:
        return _EXHAUSTED | run
    start, length, key_length, _, word_index = read_header(arena, cursors[run])
    prefetch_byte(arena, start + length + 64)
    prefetch_byte(arena, start + length + 128)
    return _encode_node(arena, start, key_length, word_index, run)


@inline
def _play_match(arena: ByteArray, cursors: Int64Array, left: int, right: int) -> tuple[int, int]:
    """Return the winner and the loser of two nodes, the loser coded relative to the winner."""
    winner, loser = min(left, right), max(left, right)
    if winner ^ loser >= MAX_RUNS or winner < MAX_RUNS or winner >= _EXHAUSTED:
        return winner, loser
    start, _, length, _, _ = read_header(arena, cursors[winner & _RUN_MASK])
    other_start, _, other_length, _, _ = read_header(arena, cursors[loser & _RUN_MASK])
    depth, limit = WORD_BYTES * _get_word_index(winner), min(length, other_length)
    shared = depth + measure_common_prefix(arena, start + depth, other_start + depth, limit - depth)
    word_index = find_differing_word(shared, length, other_length)
    if arena[start + shared] > arena[other_start + shared] if shared < limit else length > limit:
        return loser, _encode_node(arena, start, length, word_index, winner & _RUN_MASK)
    return winner, _encode_node(arena, other_start, other_length, word_index, loser & _RUN_MASK)


@kernel
def build_tree(arena: ByteArray, cursors: Int64Array, ends: Int64Array, nodes: Int64Array) -> None:
    """Fill `nodes` from the first entry of every run."""
    for position in range(len(nodes)):
        nodes[position] = _VACANT
    for run in range(len(nodes)):
        node, position = _read_node(arena, cursors, ends, run), len(nodes) + run >> 1
        while position and nodes[position] != _VACANT:
            node, nodes[position] = _play_match(arena, cursors, node, nodes[position])
            position >>= 1
        nodes[position] = node


@kernel
def merge_entries(
    arena: ByteArray,
    cursors: Int64Array,
    ends: Int64Array,
    nodes: Int64Array,
    refilled_run: int,
    keep_headers: bool,
    output: MutableByteArray,
    offsets: Int32Array,
    key_lengths: Int32Array,
    is_new_key: BoolArray,
    row_count: int,
) -> tuple[int, int]:
    """Append entries in order to `output`, which has `row_count` rows, until something stops it.

    Return what stopped it, and the new row count. `refilled_run` is the run that the last call
    stopped for, with its next block loaded or an empty one, or else negative. The rows are whole
    entries with `keep_headers`, for another run, and otherwise the bytes after their prefixes.
    """
    run, size = refilled_run, offsets[row_count]
    while True:
        if run >= 0:
            node, position = _read_node(arena, cursors, ends, run), len(nodes) + run >> 1
            while position:
                node, nodes[position] = _play_match(arena, cursors, node, nodes[position])
                position >>= 1
            nodes[0] = node
        node = nodes[0]
        if node >= _EXHAUSTED:
            return FINISHED, row_count
        run = node & _RUN_MASK
        start, length, key_length, prefix_length, _ = read_header(arena, cursors[run])
        if row_count == len(key_lengths) or size + length + LONG_HEADER_BYTES > len(output):
            return OUTPUT_FULL, row_count
        if keep_headers:
            word_index = _get_word_index(node)
            size = write_header(output, size, length, key_length, prefix_length, word_index)
            prefix_length = 0
        size = copy_bytes(output, size, arena, start + prefix_length, length - prefix_length)
        key_lengths[row_count], is_new_key[row_count] = key_length - prefix_length, node >= MAX_RUNS
        row_count += 1
        offsets[row_count], cursors[run] = size, start + length
        if start + length == ends[run]:
            return run, row_count
