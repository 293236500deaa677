"""Files as people save them."""

import io
import os
import zipfile

import openpyxl
import pytest
from hypothesis import given, strategies as st

from batonpass import InputError, Settings
from batonpass.reading.chunks import chunks
from batonpass.reading.documents import read_text
from batonpass.reading.tables import inert, read_table
from batonpass.reading.text import decode
from batonpass.reading.workbooks import OLE
from tests.support.files import INPUTS, pdf, word

WESTERN = "Le café coûte 3 €.\nÀ bientôt, Zoë.\n"
RUSSIAN = "Возврат денег возможен в течение тридцати дней после покупки.\nПишите нам, если нужна помощь.\n"
JAPANESE = "返金は購入から三十日以内に限り可能です。\nご不明な点はお問い合わせください。\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((WESTERN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        *((RUSSIAN, name) for name in ("cp1251", "koi8-r", "utf-16-le")),
        *((JAPANESE, name) for name in ("shift_jis", "euc_jp", "iso2022_jp")),
    ],
    ids=lambda given: given if given.isascii() else "",
)
def test_any_encoding_and_line_ending_reads_the_same(text, encoding, ending):
    assert decode(text.replace("\n", ending).encode(encoding)) == text


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.md",
            b"# Help\n## Refunds\nIn 30 days.\n```\n# code\n```\n",
            "Help > Refunds\n\nIn 30 days.\n```\n# code\n```",
        ),
        ("a.HTML", b"<script>x()</script><h1>Refunds</h1><p>In <b>30</b>&nbsp;days.", "Refunds\n\nIn 30 days."),
        ("a.pdf", pdf("", "In 30 days."), "Page 2\n\nIn 30 days."),
        ("a.docx", word("Refunds", "In 30 days.", ["Fee", "0"]), "Refunds\n\nIn 30 days.\n\nFee | 0"),
        ("a.csv", b"Topic;Answer\r\nRefunds;In 30 days.\r\n;\r\n", "Topic: Refunds; Answer: In 30 days."),
    ],
    ids=["md", "html", "pdf", "docx", "csv"],
)
def test_each_kind_is_chunked_under_its_headings(name, content, expected):
    assert chunks(read_text(name, content)) == [expected]


def test_only_markdowns_own_headings_begin_a_section():
    text = "# Setup\n\n````\n```\n# quoted\n```\n````\n\n    # indented\n\nC#\n--\n\n[docs]: https://a.example\n"
    assert chunks(text) == [
        "Setup\n\n````\n```\n# quoted\n```\n````\n\n# indented",
        "Setup > C#\n\n[docs]: https://a.example",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_settings_file_is_read_as_any_editor_saves_it(encoding, tmp_path, monkeypatch):
    (tmp_path / ".env").write_bytes("BATONPASS_TASK_QUEUE=café\r\n".encode(encoding))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    assert Settings.load().task_queue == "café"


@given(st.text("ab .\n#`=>-[]:", max_size=300))
def test_chunking_loses_no_letter_and_keeps_to_its_size(text):
    found = chunks(text, size=60)
    assert sum(map(str.isalpha, "".join(found))) >= sum(map(str.isalpha, text))
    assert all(len(c) <= 200 for c in found)


def bomb():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", bytes(201_000_000))
    return buffer.getvalue()


def far_apart(corner="XFD1048576"):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active[corner] = "x"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.txt", lambda: b"\xef\xbb\xbf \r\n", "empty"),
        ("a.txt", lambda: bytes(range(256)) * 9, "not text"),
        ("a.pdf", lambda: pdf("x", password="p"), "encrypted"),
        ("a.pdf", lambda: pdf(""), "scanned"),
        ("a.pdf", lambda: pdf("x")[:200], "damaged"),
        ("a.docx", lambda: OLE + bytes(500), "encrypted"),
        ("a.docx", lambda: word("a", "b")[:900], "damaged"),
        ("a.docx", bomb, "unpacks to 201,000,000 bytes"),
        ("a.xlsx", far_apart, "too large"),
        ("a.xlsx", lambda: far_apart("CL1000000"), "limit of 2,000,000,000 bytes of memory"),
        ("a.xlsx", lambda: OLE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        ("a.html", lambda: b"<div>" * 5000 + b"x", "nested too deeply"),
        ("a.csv", lambda: b'a,b\n1,"2\n3,4\n', "row 2 opens a quotation mark"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(name, make, cause):
    with pytest.raises(InputError, match=cause):
        read_text(name, make())


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        'text,first_name\n"a, b",7',
        '\ufeffText ; First Name\r\n\r\n"a, b";7\r\n;\r\n',
        "Export, May\n\nTEXT\tfirstName\na, b\t7\n",
        "sep=|\ntext|first name\na, b|7\n",
        workbook(["Export"], [], ["Text", "First name"], ["a, b", 7.0]),
    ],
    ids=["clean", "excel", "titled", "hinted", "xlsx"],
)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(content):
    rows = read_table(content if isinstance(content, bytes) else content.encode(), ["text"]).rows
    assert [row.cells for row in rows] == [{"text": "a, b", "first_name": "7"}]


def test_an_exported_cell_is_never_a_formula():
    assert [inert(cell) for cell in ("=1+1", " @x", "\t=1", "a=b", -1)] == ["'=1+1", "' @x", "'\t=1", "a=b", -1]


def test_text_copied_from_a_terminal_or_a_chat_reads_like_a_clean_file():
    assert decode(b"\x1b[1;32mWants a demo\x1b[0m\n", "utf-8") == "Wants a demo\n"
    rows = read_table(b"```csv\r\nemail,name\r\nbo@b.example,Bo\r\n```\r\n").rows
    assert [(row.number, row.cells) for row in rows] == [(3, {"email": "bo@b.example", "name": "Bo"})]


@pytest.mark.parametrize(
    ("name", "has", "warning"),
    [
        ("two-sheets.xlsx", ["# ", "ana@", "bo@"], ""),
        ("filtered-rows.xlsx", ["ana@"], "hidden rows are left out: 3"),
        (
            "sparse-header.csv",
            ["Plan: Basic; Price: 9", "Plan: Team; Price: 49; ten seats", "Plan: Firm; Price: 99"],
            "",
        ),
        ("shown-formats.xlsx", ["15%", "02134", "$171.43"], ""),
        ("uncomputed-formula.xlsx", ["net"], "a formula has no saved value in"),
        ("footnote-header.docx", ["Gift cards are never refunded.", "Valid until June 2027"], ""),
        ("text-box-strike.docx", ["Room 4\n\n20 seats", "The fee is 55 euros."], "struck out is left out: '40'"),
        ("filled-form.pdf", ["North Ltd"], ""),
        ("hyphen-and-scanned-page.pdf", ["reimbursement"], "no text on page 2"),
        ("link-and-span.html", ["10^2 cm", "Team | 20 | 89", "[here](https://north.example/refund)"], ""),
        ("note.rtf", ["The café refunds within 30 days."], ""),
        ("saved-mail.eml", ["# Refunds", "We refund within 30 days."], ""),
    ],
)
def test_a_document_is_read_whole_or_says_what_is_left_out(name, has, warning):
    text = read_text(name, (INPUTS / name).read_bytes(), warn=(notes := []).append)
    assert [part for part in has if part not in text] == [], text
    assert [warning in note for note in notes] == [True] * bool(warning)


def test_a_space_after_a_mail_header_changes_nothing():
    mail = b"Subject: Hi \r\nContent-Transfer-Encoding: base64 \r\n\r\nSGVsbG8=\r\n"
    assert read_text("saved.eml", mail).split() == ["#", "Hi", "Hello"]


@pytest.mark.parametrize(
    ("name", "encoding", "has"),
    [
        ("polish-windows.csv", "cp1250", ["Łukasz Wójcik", "Łódź"]),
        ("greek-windows.csv", "cp1253", ["Νίκος Παππάς", "Αθήνα"]),
    ],
)
def test_an_encoding_that_is_not_detected_is_named_as_a_guess_and_can_be_given(name, encoding, has):
    content = (INPUTS / name).read_bytes()
    read_text(name, content, warn=(notes := []).append)
    assert ["guessed to be" in note and "--encoding" in note for note in notes] == [True]
    assert all(part in read_text(name, content, encoding) for part in has)


@pytest.mark.parametrize(
    "name",
    [
        "Zoë",
        "Søren Kjær",
        "João Conceição",
        "Åsa Öberg",
        "Iñaki Peña",
        "O’Brien",
        "€5000",
        "£20",
        "naïve",
        "José García",
    ],
)
def test_a_short_western_file_is_read_rightly(name):
    assert decode(f"email,name\nzoe@a.example,{name}\n".encode("cp1252")).endswith(f",{name}\n")


def test_a_given_encoding_is_used_or_refused():
    assert decode("Kęstutis".encode("cp1257"), "cp1257") == "Kęstutis"
    for encoding, cause in (("utf-8", "not utf-8 throughout"), ("nonsense", "no encoding")):
        with pytest.raises(InputError, match=cause):
            decode(b"caf\xe9", encoding)
