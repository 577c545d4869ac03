"""FieldSelectionMapReduce: selects and reorders fields, like `cut`."""

from collections.abc import Sequence

import numpy as np

from ...formats.batch.column import Column, Spans
from ...formats.batch.fields import find_last_field, select_field, select_range
from ...formats.batch.record_batch import NULL, TAB_SEPARATED, TEXT, RecordBatch
from ...formats.java.writables import convert_batch_to_text, convert_to_text
from ...protos.generated.job_pb2 import FieldSelection


def map_batch(batch: RecordBatch, selection: FieldSelection, ignore_key: bool) -> RecordBatch:
    """Apply `selection`. If it names no key field, the selected values become the key."""
    if ignore_key:
        rows = convert_to_text(batch.values, batch.layout.value_type)
    else:
        rows = _join_key_and_value(batch, selection.separator)
    keys, values = _select_fields(rows, selection)
    if keys is None:
        keys, values = values, None
    empty = _make_empty_rows(rows)
    return RecordBatch.from_pairs(keys or empty, values or empty, TAB_SEPARATED)


def reduce_batch(batch: RecordBatch, selection: FieldSelection) -> RecordBatch:
    """Apply `selection`. A key or value with no field is null, and omitted from text output."""
    rows = _join_key_and_value(batch, selection.separator)
    keys, values = _select_fields(rows, selection)
    layout = TAB_SEPARATED._replace(
        key_type=NULL if keys is None else TEXT, value_type=NULL if values is None else TEXT
    )
    empty = _make_empty_rows(rows)
    return RecordBatch.from_pairs(keys or empty, values or empty, layout)


def _join_key_and_value(batch: RecordBatch, separator: bytes) -> Spans:
    return convert_batch_to_text(batch).reframe_rows(separator, b"").rows.spans


def _select_fields(rows: Spans, selection: FieldSelection) -> tuple[Spans | None, Spans | None]:
    separator, has_tail = selection.separator, selection.HasField("all_values_from")
    if not (selection.key_fields or selection.value_fields or has_tail):
        return rows, None  # The default, `0-:`, with which Hadoop drops every field.
    keys = _join_fields(rows, selection.key_fields, separator)
    values = _join_fields(rows, selection.value_fields, separator)
    if not has_tail:
        return keys, values
    starts = select_range(rows, separator, selection.all_values_from).starts
    last = find_last_field(rows, separator, skip_empty=True)  # As Java's `split` does.
    tail = Spans.from_bounds(rows.data, starts, np.maximum(starts, last.starts + last.lengths))
    if values is None:
        return keys, tail
    is_present = (tail.lengths > 0) | ((rows.lengths == 0) & (selection.all_values_from == 0))
    separators = Column.from_strings([b"", separator]).take_rows(is_present.astype(np.int32))
    return keys, Column.join(values, separators, tail).spans


def _join_fields(rows: Spans, fields: Sequence[int], separator: bytes) -> Spans | None:
    parts: list[Spans | bytes] = []
    for field in fields:
        parts += [separator, select_field(rows, separator, field)]
    return Column.join(*parts[1:]).spans if parts else None


def _make_empty_rows(rows: Spans) -> Spans:
    return rows._replace(lengths=np.zeros_like(rows.lengths))
