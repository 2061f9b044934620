"""Small images and PDFs for tests."""

import base64
import zlib

PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mNgAAAAAgAB5Sfe/AAAAABJRU5ErkJggg==")
JPEG = b"\xff\xd8\xff\xe0" + bytes(20)


def data_url(media_type, content):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def stream(content, entries=b""):
    packed = zlib.compress(content)
    return b"<< %b /Filter /FlateDecode /Length %d >>\nstream\n%b\nendstream" % (entries, len(packed), packed)


def pdf(pages=1, text=b"Total: 12.50", *more_objects):
    """A PDF without its cross-reference table, with this text on each page."""
    objects = [b"<< /Type /Catalog /Pages 2 0 R >>", b"<< /Type /Pages /Count %d >>" % pages]
    for _ in range(pages):
        objects += [b"<< /Type /Page /Parent 2 0 R >>", stream(b"BT (%b) Tj ET" % text)]
    numbered = (b"%d 0 obj\n%b\nendobj\n" % pair for pair in enumerate([*objects, *more_objects], 1))
    return b"%PDF-1.7\n" + b"".join(numbered) + b"%%EOF\n"
