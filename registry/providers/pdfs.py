"""Bounding the pages and the text of a PDF, without interpreting it.

The bytes come from users' rows, so they are only scanned, in time and memory that their size limits.
"""

import re
import zlib
from typing import NamedTuple

_STREAM_START = re.compile(rb">>\s{0,8}stream\r?\n")
_PAGE = re.compile(rb"/Type\s{0,8}/Page(?![A-Za-z])")
_PAGE_COUNT = re.compile(rb"/Count\s{1,8}(\d{1,9})")
# The streams of pictures and of embedded fonts hold none of the document's text.
_NOT_TEXT = re.compile(rb"/Subtype\s{0,8}/(?:Image|Type1C|CIDFontType0C|OpenType)|/Length1\b")
_FILTER = re.compile(rb"/Filter\s{0,8}(\[\s{0,8}/FlateDecode\s{0,8}\]|/FlateDecode)?")
_DICTIONARY_BYTES = 2000
_MAX_INFLATED_BYTES = 8_000_000


class PdfExtent(NamedTuple):
    pages: int
    # The size of the instructions that draw the pages, which include their text.
    content_bytes: int


def extent_of(pdf: bytes) -> PdfExtent | None:
    """Return upper bounds for a PDF, or None if it is encrypted, damaged, very long or encoded in a rare way."""
    if b"/Encrypt" in pdf:
        return None
    structure, content_bytes, room, position = [], 0, _MAX_INFLATED_BYTES, 0
    while start := _STREAM_START.search(pdf, position):
        if (end := pdf.find(b"endstream", start.end())) < 0:
            return None
        before, stream, position = pdf[position : start.start()], pdf[start.end() : end], end
        structure.append(before)
        dictionary = before[-_DICTIONARY_BYTES:].rpartition(b" obj")[2]
        if _NOT_TEXT.search(dictionary):
            continue
        if (decoded := _decoded(dictionary, stream, room)) is None:
            return None
        room -= len(decoded)
        if b"/ObjStm" in dictionary:
            structure.append(decoded)
        else:
            content_bytes += len(decoded)
    objects = b"\n".join([*structure, pdf[position:]])
    pages = max([len(_PAGE.findall(objects)), *map(int, _PAGE_COUNT.findall(objects))])
    return PdfExtent(pages, content_bytes) if pages else None


def _decoded(dictionary: bytes, stream: bytes, room: int) -> bytes | None:
    """Return a stream's content, or None if it cannot be decoded or does not fit in `room` bytes."""
    if encoding := _FILTER.search(dictionary):
        if not encoding[1]:
            return None
        try:
            stream = zlib.decompressobj().decompress(stream, room + 1)
        except zlib.error:
            return None
    return stream if len(stream) <= room else None
