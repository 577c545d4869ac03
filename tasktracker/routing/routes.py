"""The path that each record selects, and the part of the record that is written there."""

import numpy as np

from ...common import paths
from ...common.manifests import SUCCESS_MARKER
from ...common.routed_paths import format_path
from ...formats.batch.column import Column, Spans
from ...formats.batch.record_batch import NULL, TEXT, RecordBatch, RecordLayout
from ...formats.java.writables import BYTE_STRINGS, convert_to_text
from ...formats.kernels.arrays import ByteArray, Int32Array, MutableByteArray, view_bytes
from ...formats.kernels.dispatch import kernel
from ...protos.generated.job_pb2 import Output, Routing
from ..errors import TaskFailure
from .json_columns import extract_partitions

MAX_PATH_BYTES = 2048
SLASH, DOT = b"/."
LINE_LAYOUT = RecordLayout(key_type=TEXT, value_type=NULL)  # The key is the whole line.


def route_batch(batch: RecordBatch, output: Output) -> RecordBatch:
    """Return a record for each of `batch`: its normalized path, and the line to write there."""
    layout, is_json = batch.layout, output.routing.source == Routing.COLUMNS
    keys, values = (
        spans if is_json and java_class in BYTE_STRINGS else _get_text(spans, java_class)
        for spans, java_class in ((batch.keys, layout.key_type), (batch.values, layout.value_type))
    )
    if is_json:
        lines = _join_nonempty(keys, layout.separator or b"\t", values)
        routes, lines = extract_partitions(lines, output)
        return RecordBatch.from_pairs(routes, lines, RecordLayout())
    if output.routing.keeps_key and output.separator and layout.value_type != NULL:
        values = Column.join(keys, output.separator, values).spans
    elif output.routing.keeps_key:
        values = _join_nonempty(keys, b"\t", values).spans
    return RecordBatch.from_pairs(_normalize_paths(keys), values, RecordLayout())


def convert_values_to_lines(batch: RecordBatch) -> RecordBatch:
    """Return records that an output format writes as the values of `batch`, one a line."""
    lines = _get_text(batch.values, batch.layout.value_type).to_column()
    return RecordBatch(lines, lines.lengths, LINE_LAYOUT)


def validate_path(path: bytes) -> None:
    """Raise TaskFailure unless the normalized `path` names a file inside the output directory."""
    names = path.split(b"/")
    if not path:
        problem = "is empty. Start each line with a name and a tab"
    elif not names[0] or b".." in names:
        problem = "would leave the output directory. Remove the leading '/' or the '..'"
    elif names[0] == SUCCESS_MARKER.encode():
        problem = "is that of the job's success marker. Use another key"
    elif b"\0" in path or path.decode(errors="replace").encode() != path:
        problem = "has a NUL byte or is not valid UTF-8. Encode the key, for example as hex"
    elif len(path) > MAX_PATH_BYTES or max(map(len, names)) > paths.MAX_NAME_BYTES:
        problem = (
            f"is too long: a name may have {paths.MAX_NAME_BYTES} bytes, and a path "
            f"{MAX_PATH_BYTES}. Check that a tab follows the key"
        )
    else:
        return
    raise TaskFailure(
        f"The output path {format_path(path)}, which a record selects, {problem}.",
        non_retryable=True,
    )


def _get_text(spans: Spans, java_class: str) -> Spans:
    """Return `spans` as TextOutputFormat writes them: a NullWritable is empty."""
    return spans if java_class == NULL else convert_to_text(spans, java_class)


def _join_nonempty(keys: Spans, separator: bytes, values: Spans) -> Column:
    """Join `keys` and `values`, with `separator` only before a value that is not empty."""
    lengths = (values.lengths > 0).astype(np.int32) * np.int32(len(separator))
    return Column.join(keys, Spans(view_bytes(separator), np.zeros_like(lengths), lengths), values)


def _normalize_paths(keys: Spans) -> Column:
    """Return `keys` without empty and `.` components, so that one file has one spelling."""
    data, offsets = np.empty(keys.lengths.sum(), np.uint8), np.zeros(len(keys.starts) + 1, np.int32)
    _copy_components(*keys, data, offsets)
    return Column(data, offsets)


@kernel
def _copy_components(
    data: ByteArray,
    starts: Int32Array,
    lengths: Int32Array,
    output: MutableByteArray,
    offsets: Int32Array,
) -> None:
    """Copy each path to `output`. A leading slash and `..` stay, for `validate_path` to reject."""
    size = 0
    for row in range(len(starts)):
        start, end = starts[row] + 0, starts[row] + lengths[row]
        needs_slash = start < end and data[start] == SLASH
        while start < end:
            stop = start
            while stop < end and data[stop] != SLASH:
                stop += 1
            if stop > start and not (stop == start + 1 and data[start] == DOT):
                if needs_slash:
                    output[size] = SLASH
                    size += 1
                for index in range(start, stop):
                    output[size] = data[index]
                    size += 1
                needs_slash = True
            start = stop + 1
        offsets[row + 1] = size
