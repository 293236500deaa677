"""The files that a model can take whole: pictures and PDFs."""

import re
from io import BytesIO

# Each with how its content begins. SVG is left out, since it can hold scripts.
IMAGES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF.{4}WEBP",
}
PDF = "application/pdf"


def picture_type(content: bytes) -> str | None:
    for media_type, start in IMAGES.items():
        if re.match(start, content, re.DOTALL):
            return media_type
    return None


def is_intact(media_type: str, content: bytes) -> bool:
    """Whether a picture is of its type, or a PDF opens. A scan passes, though it has no text."""
    from pypdf import PdfReader

    if media_type in IMAGES:
        return picture_type(content) == media_type
    try:
        return bool(PdfReader(BytesIO(content)).pages)
    except Exception:  # A damaged file can make it raise anything.
        return False
