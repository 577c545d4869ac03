"""Recognizing UTF-16 and UTF-32, which reading by lines would silently corrupt."""

import codecs
import re

from ..errors import FormatError

SAMPLE_BYTES = 1024

_ENCODINGS = ("UTF-32LE", "UTF-32BE", "UTF-16LE", "UTF-16BE")
_UTF_16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MIN_CHARACTERS = 8  # Of a sample that has no BOM and no line ending.


def reject_wide_text(sample: bytes) -> None:
    """Raise if a file's first bytes are plainly UTF-16 or UTF-32. Other binary data passes."""
    if b"\0" not in sample and (b"\n" in sample or not sample.startswith(_UTF_16_BOMS)):
        return
    for encoding in _ENCODINGS:
        if _is_text_in(encoding, sample):
            name = encoding[:-2] if sample.startswith("\ufeff".encode(encoding)) else encoding
            raise FormatError(
                f"The file is {encoding} text, which would be garbled when cut into lines. "
                f"Convert it first: iconv -f {name} -t UTF-8 FILE"
            )


def _is_text_in(encoding: str, sample: bytes) -> bool:
    # A short split ends at a CR or LF byte, which is only the front of a little-endian character.
    is_whole = len(sample) < SAMPLE_BYTES and not sample.endswith((b"\r", b"\n"))
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample, is_whole)
    except UnicodeDecodeError:
        return False
    if text.startswith("\ufeff"):
        return "\0" not in text
    if _CONTROLS.search(text) or ("\n" not in text and len(text) < _MIN_CHARACTERS):
        return False
    # Almost any two bytes are a Chinese character, so only the alphabets count as evidence.
    alphabetic = sum(character < "\u0800" for character in text)
    return encoding.startswith("UTF-32") or alphabetic >= 0.6 * len(text)
