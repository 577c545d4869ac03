"""A batch of key-value records: the one shape in which data moves through a task."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ..errors import FormatError
from ..kernels.arrays import Int32Array, IntArray
from .column import Column, Spans

# A key's or value's type is the name of its Java class, as SequenceFiles need it. Its bytes are
# the Writable's own, but without the length that Text and the two byte types start with.
TEXT = "org.apache.hadoop.io.Text"
LONG = "org.apache.hadoop.io.LongWritable"
BYTES = "org.apache.hadoop.io.BytesWritable"
NULL = "org.apache.hadoop.io.NullWritable"
TYPED_BYTES = "org.apache.hadoop.typedbytes.TypedBytesWritable"


class RecordLayout(NamedTuple):
    """Each row is its key, the separator, its value and the terminator."""

    separator: bytes = b""
    terminator: bytes = b""
    key_type: str = TEXT
    value_type: str = TEXT

    def require_same(self, other: "RecordLayout") -> None:
        """Raise `FormatError` unless records of `other` can be sorted together with these."""
        if other != self:
            raise FormatError(
                f"Records of {self.key_type} and {self.value_type} cannot be sorted together with "
                f"ones of {other.key_type} and {other.value_type}. Give the job inputs of one "
                "kind, or a mapper command."
            )


TAB_SEPARATED = RecordLayout(b"\t", b"\n")


@dataclass(frozen=True, slots=True)
class RecordBatch:
    """Rows stay as a command wrote them, so text that keeps its separator is never rebuilt."""

    rows: Column
    key_lengths: Int32Array
    layout: RecordLayout

    @classmethod
    def from_pairs(cls, keys: Column | Spans, values: Column | Spans, layout: RecordLayout) -> Self:
        rows = Column.join(keys, layout.separator, values, layout.terminator)
        return cls(rows, keys.lengths, layout)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> Spans:
        return Spans(self.rows.data, self.rows.starts, self.key_lengths)

    @property
    def values(self) -> Spans:
        starts = self.rows.starts + self.key_lengths + len(self.layout.separator)
        ends = self.rows.ends - len(self.layout.terminator)
        return Spans(self.rows.data, starts, ends - starts)

    def reframe_rows(self, separator: bytes, terminator: bytes) -> Self:
        """Return the same records, with other bytes between and after key and value."""
        layout = self.layout._replace(separator=separator, terminator=terminator)
        return self if layout == self.layout else self.from_pairs(self.keys, self.values, layout)

    def slice_rows(self, start: int, stop: int) -> Self:
        rows = self.rows.slice_rows(start, stop)
        return replace(self, rows=rows, key_lengths=self.key_lengths[start:stop])

    def take_rows(self, indices: IntArray) -> Self:
        rows = self.rows.take_rows(indices)
        return replace(self, rows=rows, key_lengths=self.key_lengths.take(indices))
