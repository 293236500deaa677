"""Small documents, made as their programs would make them."""

import io
from pathlib import Path

import docx
import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

INPUTS = Path(__file__).parents[1] / "inputs"


def pdf(*pages, password=None):
    writer, buffer = pypdf.PdfWriter(), io.BytesIO()

    def dictionary(**entries):
        return DictionaryObject(
            {NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v for k, v in entries.items()}
        )

    for text in pages:
        page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
        font = dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password, algorithm="AES-256")
    writer.write(buffer)
    return buffer.getvalue()


def word(heading, text, row=()):
    document, buffer = docx.Document(), io.BytesIO()
    document.add_heading(heading)
    document.add_paragraph(text)
    for cell, value in zip(document.add_table(1, len(row)).rows[0].cells, row, strict=True):
        cell.text = value
    document.save(buffer)
    return buffer.getvalue()
