"""A task that speaks as dumbo's do: typed bytes both ways, and (body, rank) keys in a join."""

import itertools
import os
import struct
import sys

INT, LONG, STRING, VECTOR = 3, 4, 7, 8


def read(file):
    def number(form):
        return struct.unpack(form, file.read(struct.calcsize(form)))[0]

    code = number("B")
    if code == STRING:
        return file.read(number(">i")).decode()
    if code == VECTOR:
        return tuple(read(file) for _ in range(number(">i")))
    return number({INT: ">i", LONG: ">q"}[code])


def read_pairs(file):
    while file.peek(1):
        yield read(file), read(file)


def encode(item):
    if isinstance(item, str):
        return struct.pack(">Bi", STRING, len(item.encode())) + item.encode()
    if isinstance(item, tuple):
        return struct.pack(">Bi", VECTOR, len(item)) + b"".join(map(encode, item))
    return struct.pack(">Bi", INT, item)


def count_map(pairs):
    return ((word, 1) for _offset, line in pairs for word in line.split())


def count_reduce(pairs):
    for word, group in itertools.groupby(pairs, key=lambda pair: pair[0]):
        yield word, sum(count for _, count in group)


def join_map(pairs):
    is_primary = os.environ["map_input_file"].endswith("names")
    for key, value in pairs:
        word, value = value.split() if is_primary else (key, value)
        yield (word, 1 if is_primary else 2), value


def join_reduce(pairs):
    for (word, rank), value in pairs:
        if rank == 1:
            primary = word, value
        else:
            assert primary[0] == word
            yield primary[1], value


STEPS = {"map0": count_map, "red0": count_reduce, "map1": join_map, "red1": join_reduce}

if __name__ == "__main__":
    side = "map" if sys.argv[1] == "map" else "reduce"
    assert os.environ[f"stream_{side}_input"] == os.environ[f"stream_{side}_output"] == "typedbytes"
    for key, value in STEPS[sys.argv[1] + sys.argv[2]](read_pairs(sys.stdin.buffer)):
        sys.stdout.buffer.write(encode(key) + encode(value))
