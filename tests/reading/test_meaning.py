"""A document keeps its meaning: its ticks, numbers, equations and headings. What is left out is said."""

import io
import zipfile

import docx
import openpyxl
import pptx
import pypdf
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.comments import Comment
from openpyxl.styles import Font
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, NumberObject, TextStringObject

from batonpass import InputError
from batonpass.reading.chunks import chunks
from batonpass.reading.documents import read_text
from batonpass.reading.html import html_text, parse_html
from batonpass.reading.pdf import read_pdf
from batonpass.reading.sheets import read_as_text
from batonpass.reading.word import read_word
from tests.support.files import INPUTS, pdf

PRICES = [("Item", "Trade", "Retail"), *((f"Lamp {n}", str(100 + n), str(200 + n)) for n in range(120))]


def saved(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def read(reader, content):
    """In this process, which is quicker than the one of its own that a file gets."""
    text = reader(content, (notes := []).append)
    return [line for line in text.split("\n") if line], notes


@pytest.mark.parametrize(
    ("name", "has"),
    [
        ("ticks.docx", "☒ Theft\n\n☐ Flood"),
        ("clause-numbers.docx", "This includes sale items.\n\n3. Gift cards are final."),
        ("equation.docx", "The late fee is 5+2d euros."),
    ],
)
def test_a_word_document_reads_as_it_looks(name, has):
    assert has in read_word((INPUTS / name).read_bytes(), pytest.fail)


def word_with(*paragraphs, numbering=()):
    document = docx.Document()
    for xml in numbering:
        document.part.numbering_part.element.append(parse_xml(xml.replace(" ", f" {nsdecls('w')} ", 1)))
    for xml in paragraphs:
        document.element.body.insert(len(document.element.body) - 1, parse_xml(f"<w:p {nsdecls('w', 'm')}>{xml}</w:p>"))
    return saved(document)


def test_clauses_have_the_labels_that_word_shows():
    formats = [("upperRoman", "Article %1"), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")]
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for n, (kind, text) in enumerate(formats)
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    numbering = [
        f'<w:abstractNum w:abstractNumId="90">{levels}</w:abstractNum>',
        '<w:num w:numId="90"><w:abstractNumId w:val="90"/></w:num>',
        f'<w:num w:numId="91"><w:abstractNumId w:val="90"/>{restart}</w:num>',
    ]
    clauses = [
        f'<w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{id}"/></w:numPr></w:pPr><w:r><w:t>x</w:t></w:r>'
        for id, depth in [(90, 0), (90, 1), (90, 2), (90, 2), (90, 1), (90, 2), (90, 0), (91, 0), (91, 0)]
    ]
    lines, _ = read(read_word, word_with(*clauses, numbering=numbering))
    expected = ["Article I", "I.1", "(a)", "(b)", "I.2", "(a)", "Article II", "Article IX", "Article X"]
    assert lines == [f"{label} x" for label in expected]


def test_an_equation_keeps_its_structure_and_unknown_markup_loses_no_text():
    def part(name, text):
        return f"<m:{name}><m:r><m:t>{text}</m:t></m:r></m:{name}>"

    fraction, power = (
        f"<m:f>{part('num', 'a+b')}{part('den', 2)}</m:f>",
        f"<m:sSup>{part('e', 10)}{part('sup', 3)}</m:sSup>",
    )
    equation = (
        f"<m:oMathPara><m:oMath>{fraction}</m:oMath><m:oMath>{power}<m:r><m:t>2</m:t></m:r></m:oMath></m:oMathPara>"
    )
    unknown = "<w:unheardOf><w:r><w:t>Fragile goods only.</w:t></w:r></w:unheardOf>"
    assert read(read_word, word_with(equation, unknown)) == (["(a+b)/2; 10^3 2", "Fragile goods only."], [])


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ('<input type="checkbox" checked> Theft <input type="checkbox"> Flood', "☒ Theft ☐ Flood"),
        ('<ol type="a" start="2"><li>Pay<li value="5">Ship</ol>', "b. Pay\n\ne. Ship"),
        ("<math><mfrac><mn>1</mn><mrow><mi>n</mi><mo>+</mo><mn>2</mn></mrow></mfrac></math>", "1/(n+2)"),
    ],
)
def test_a_page_reads_as_it_looks(page, text):
    assert html_text(parse_html(page)) == text


def markdown_table():
    lines = [f"| {' | '.join(row)} |" for row in PRICES]
    return "\n".join(["Our prices:", lines[0], "|---|--:|--:|", *lines[1:]])


def html_table():
    rows = "".join(f"<tr><td>{'<td>'.join(row)}" for row in PRICES)
    return html_text(parse_html(f'<table><tr><th><th colspan="2">In euros{rows}</table>'))


def word_table():
    document = docx.Document()
    for row, values in zip(document.add_table(len(PRICES), 3).rows, PRICES, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    return read_word(saved(document), pytest.fail)


@pytest.mark.parametrize("make", [markdown_table, html_table, word_table])
def test_every_passage_of_a_table_has_its_column_names(make):
    passages = [passage for passage in chunks(make()) if "Lamp" in passage]
    assert len(passages) > 2
    assert all("Item | Trade | Retail" in passage and len(passage) <= 900 for passage in passages)
    assert all("".join(passages).count(" | ".join(row)) == 1 for row in PRICES[1:])


@pytest.mark.parametrize(
    ("rows", "last", "is_a_guess"),
    [
        ("Plan,Price/Solo,9//Delivery//Country,Days/Norway,5", "Country: Norway; Days: 5", True),
        ("Plan,Price/Solo,9/Delivery/Country,Days/Norway,5", "Country: Norway; Days: 5", True),
        ("Plan,Price/Solo,9//Desk,Head/Sales,Bo", "Desk: Sales; Head: Bo", True),
        ("Plan,Price/Solo,9//Region,2024/North,500", "Region: North; 2024: 500", True),
        ("Item,Price/Lamp,9//Chair,on request/Sofa,300", "Item: Sofa; Price: 300", True),
        ("Plan,Price/Solo,9/Team", "Plan: Team", False),
        ("Plan,Price,,Country,Days/Solo,9,,Norway,5", "Country: Norway; Days: 5", False),
        ("Plan,Price/Solo,9//Team,49/Firm,99", "Plan: Firm; Price: 99", False),
        ("Plan,Price//Solo,9//Team,ask", "Plan: Team; Price: ask", False),
        ("Desk,Head/Sales,Bo//Legal,Cy/Post,Di", "Desk: Post; Head: Di", True),
        ("Plan,Price/Solo,9,,Country,Days/Team,49,,Norway,5", "Country: Norway; Days: 5", False),
        ("Desk,Head,,Q1,Q2/Sales,Bo,,1,2", "Desk: Sales; Head: Bo; Q1: 1; Q2: 2", False),
    ],
)
def test_each_table_on_a_sheet_has_its_own_headings(rows, last, is_a_guess):
    text = read_as_text(rows.replace("/", "\n").encode(), None, (notes := []).append)
    assert (text.split("\n")[-1], bool(notes)) == (last, is_a_guess)


def test_a_workbook_keeps_its_comments_and_its_bold_headings_begin_a_table():
    book = openpyxl.load_workbook(INPUTS / "two-tables.xlsx")
    book.active["B2"].comment = Comment("Until June", "Bo")
    for row in ([], ["Desk", "Head"], ["Sales", "Bo"]):
        book.active.append(row)
    book.active["A8"].font = book.active["B8"].font = Font(bold=True)
    assert read_text("a.xlsx", saved(book)).split("\n\n")[1:] == [
        "Plan: Solo; Price: 9 (Comment on B2, 9: Until June)",
        "Plan: Team; Price: 49",
        "Country: Norway; Delivery days: 5",
        "Desk: Sales; Head: Bo",
    ]


def written(writer):
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def box_at(left, state, name):
    box = {NameObject(key): NameObject(v) for key, v in [("/Subtype", "/Widget"), ("/FT", "/Btn"), ("/AS", state)]}
    box[NameObject("/T")] = TextStringObject(name)
    box[NameObject("/Rect")] = ArrayObject(map(NumberObject, [left, 698, left + 12, 710]))
    return DictionaryObject(box)


def test_a_pdfs_ticks_stay_with_the_words_beside_them():
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Theft", "Flood")))
    for page, state in enumerate(["/1", "/Off"]):
        writer.add_annotation(page, box_at(34, state, f"Box {page}"))
    lines, _ = read(read_pdf, written(writer))
    assert [line for line in lines if "Box" in line] == ["☒ Theft (Box 0)", "☐ Flood (Box 1)"]


@pytest.mark.parametrize("garbage", [r"\001\002\003\004\005\002\006\007\016\017\020\021\022", "!#$%&'*#!+,&-.'#*!"])
def test_a_page_whose_font_gives_garbage_is_named_and_left_out(garbage):
    lines, [note] = read(read_pdf, pdf("In 30 days.", garbage, "Total: $1,204.50 (12%) - 2026/01/31"))
    assert lines == ["# Page 1", "In 30 days.", "# Page 3", "Total: $1,204.50 (12%) - 2026/01/31"]
    assert "garbage in place of text on page 2" in note
    with pytest.raises(InputError, match="garbage"):
        read(read_pdf, pdf(garbage))


def test_slides_are_read_with_their_tables_charts_and_notes():
    deck = pptx.Presentation()
    first, hidden = (deck.slides.add_slide(deck.slide_layouts[1]) for _ in range(2))
    first.shapes.title.text, first.placeholders[1].text = "Plans", "# Two of them\nBoth monthly"
    first.notes_slide.notes_text_frame.text = "Mention the trial."
    table = first.shapes.add_table(2, 2, 0, 0, 9, 9).table
    for cell, text in zip(table.iter_cells(), ["Plan", "Price", "Solo", "9"], strict=True):
        cell.text = text
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "In a group"
    data = CategoryChartData()
    data.categories = ["May", "June"]
    data.add_series("Sales", [3, 4])
    first.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, data)
    hidden.shapes.title.text = "Old prices"
    hidden.element.set("show", "0")
    [passage] = chunks(read_text("a.pptx", saved(deck), warn=(notes := []).append))
    assert passage.split("\n\n") == [
        "Slide 1: Plans",
        "\\# Two of them\nBoth monthly",
        "Plan | Price\nSolo | 9",
        "In a group",
        "Notes: Mention the trial.",
        "Chart\nSales: May = 3; June = 4",
    ]
    assert notes == ["hidden slides are left out: 2"]


def test_a_kind_that_is_not_read_is_refused_as_that():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("content.xml", "Hello")
    with pytest.raises(InputError, match="not a kind of file that is read"):
        read_text("a.odt", buffer.getvalue())


def test_word_leaves_out_what_it_does_not_show_and_keeps_wingdings_ticks():
    looks = [("<w:dstrike/>", "40"), ("<w:vanish/>", "99"), ('<w:rFonts w:ascii="Wingdings"/>', "\uf0fe"), ("", "30")]
    runs = "".join(f"<w:r><w:rPr>{look}</w:rPr><w:t>{text}</w:t></w:r>" for look, text in looks)
    lines, notes = read(read_word, word_with(f'{runs}<w:r><w:sym w:font="Wingdings" w:char="F0A8"/></w:r>'))
    assert (lines, [note[-4:] for note in notes]) == (["☒30☐"], ["'99'", "'40'"])


def test_boxes_that_follow_their_words_are_labelled_by_those():
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Yes) Tj ET BT /F1 12 Tf 100 700 Td (No")))
    for left, state in [(80, "/Yes"), (125, "/Off")]:
        writer.add_annotation(0, box_at(left, state, str(left)))
    assert read(read_pdf, written(writer))[0][-2:] == ["☒ Yes (80)", "☐ No (125)"]
