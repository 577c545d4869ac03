"""Seeded input generators. Each takes (rng, size) and returns about `size` bytes of whole lines.

They use NumPy and Arrow directly, so that no input depends on the code being measured.
"""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CHUNK_BYTES = 50_000_000
VOCABULARY_SIZE = 100_000
WORDS_PER_LINE = 12
LATIN_ALPHABET = "abcdefghijklmnopqrstuvwxyz"
GREEK_ALPHABET = "αβγδεζηθικλμνξοπρστυφχψω"


def write_input(generate, seed, size, path):
    """Write about `size` bytes from `generate` to `path`, in chunks of at most CHUNK_BYTES."""
    rng = np.random.default_rng(seed)
    chunk_count = -(-size // CHUNK_BYTES)
    with path.open("wb") as file:
        file.writelines(generate(rng, size // chunk_count) for _ in range(chunk_count))


def build_split_command(path, file_count, directory):
    """Return the command that divides the lines of `path` into `file_count` files."""
    return f"mkdir {directory} && split -d -a 5 -n l/{file_count} {path} {directory}/"


def _join_columns(*columns, terminator="\n"):
    """Concatenate `columns` (string constants, or arrays of strings or numbers) row by row."""
    strings = [pc.cast(column, "string") for column in columns]
    rows = pc.binary_join_element_wise(*strings, terminator, "")
    return rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()]


def _sample_printable(rng, row_count, width):
    characters = pa.py_buffer(rng.integers(33, 127, row_count * width, np.uint8))
    offsets = pa.py_buffer(np.arange(row_count + 1, dtype=np.int32) * width)
    return pa.StringArray.from_buffers(row_count, offsets, characters)


@cache
def _build_vocabulary(seed, alphabet):
    """Return words of 2 to 10 letters, and their weights by Zipf's law."""
    rng = np.random.default_rng(seed)
    letters = rng.choice(list(alphabet), (VOCABULARY_SIZE, 10)).view("U10").ravel().tolist()
    lengths = rng.integers(2, 11, VOCABULARY_SIZE).tolist()
    words = pa.array([word[:length] for word, length in zip(letters, lengths, strict=True)])
    return words, 1 / np.arange(1, VOCABULARY_SIZE + 1)


def _sample_words(rng, word_count, alphabet=LATIN_ALPHABET):
    words, weights = _build_vocabulary(rng.bit_generator.seed_seq.entropy, alphabet)
    frequencies = rng.multinomial(word_count, weights / weights.sum())
    indices = np.repeat(np.arange(VOCABULARY_SIZE, dtype=np.int32), frequencies)
    rng.shuffle(indices)
    return words.take(indices)


def generate_prose(rng, size, alphabet=LATIN_ALPHABET, line_ending="\n"):
    mean_word_bytes = 6 * len(alphabet[0].encode()) + 1
    line_count = max(size // (mean_word_bytes * WORDS_PER_LINE), 1)
    separators = pa.array([" ", line_ending]).take(
        np.tile(np.int8([0] * (WORDS_PER_LINE - 1) + [1]), line_count)
    )
    return _join_columns(_sample_words(rng, len(separators), alphabet), terminator=separators)


def generate_crlf_prose(rng, size):
    return generate_prose(rng, size, line_ending="\r\n")


def generate_greek_prose(rng, size):
    return generate_prose(rng, size, GREEK_ALPHABET)


def _append_values(rng, size, *key_columns):
    """Return 100-byte records, whose 10-byte keys are the concatenated `key_columns`."""
    return _join_columns(*key_columns, "\t", _sample_printable(rng, size // 100, 88))


def generate_records(rng, size):
    return _append_values(rng, size, _sample_printable(rng, size // 100, 10))


def generate_one_key(rng, size):
    return _append_values(rng, size, "the-only-1")


def generate_fifty_keys(rng, size):
    return _append_values(rng, size, "state-", rng.integers(1000, 1050, size // 100))


def generate_sorted_records(rng, size):
    # The number of generators spawned so far is the index of this chunk.
    chunk_index = rng.spawn(1)[0].bit_generator.seed_seq.spawn_key[0]
    row_count = size // 100
    return _append_values(rng, size, 10**9 + chunk_index * row_count + np.arange(row_count))


def generate_long_keys(rng, size):
    suffixes, values = (_sample_printable(rng, size // 212, 10) for _ in range(2))
    return _join_columns("/srv/data" * 21 + "/", suffixes, "\t", values)


def generate_long_lines(rng, size):
    row_count = max(size // 10_000_000, 1)
    keys, values = (_sample_printable(rng, row_count, width) for width in (10, 10_000_000))
    return _join_columns(keys, "\t", values)


def generate_keys_only(rng, size):
    return _join_columns(_sample_printable(rng, size // 100, 99))


def generate_visits(rng, size):
    row_count = size // 45
    sections = _sample_words(rng, row_count)
    pages, durations = rng.integers(0, 5000, row_count), rng.integers(1, 999, row_count)
    return _join_columns("https://www.example.com/", sections, "/page/", pages, "\t", durations)


def generate_readings(rng, size):
    row_count = size // 20
    stations, values = rng.integers(0, 50_000, row_count), rng.integers(-99_999, 99_999, row_count)
    return _join_columns("station", stations, "\t", values)


def generate_measurements(rng, size):
    row_count = size // 20
    keys = rng.normal(0, 1e4, row_count).round(3)
    return _join_columns(keys, "\t", _sample_printable(rng, row_count, 9))


def generate_events(rng, size):
    """Return JSON lines, with 200 countries and 30 actions."""
    row_count = size // 115
    return _join_columns(
        *('{"user": "u', rng.integers(10**8, 10**9, row_count)),
        *('", "country": "c', rng.integers(0, 200, row_count)),
        *('", "action": "a', rng.integers(0, 30, row_count)),
        *('", "bytes": ', rng.integers(0, 100_000, row_count)),
        *(', "path": "/catalog/', _sample_words(rng, row_count)),
        '", "ok": true}',
    )
