"""What a person wrote, without what they quoted or signed. The rules go by layout, so they hold in most languages."""

import re

from batonpass.reading.html import html_text

_DATED = re.compile(r"\d{1,2}[:.]\d\d|\d{4}|\S@\S")
_WROTE = re.compile(
    r"\b(wrote|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|kirjoitti|napisa\w+|пишет|написал\w*)\b|写道|작성",
    re.IGNORECASE,
)
_RULE = re.compile(
    r"\s*(-{2,}[^-]{5,50}-{2,}|_{10,}|(Begin forwarded message|Anfang der weitergeleiteten Nachricht):)\s*"
)
_HEADER = re.compile(r"\s*\*{0,2}[^\W\d][\w -]{0,14}\*{0,2}[ \u00a0]?[:\uff1a]")
_FROM = re.compile(r"\W*(from|von|de|da|van|från|fra|od|от|发件人|寄件者|差出人|보낸 사람)\W*[:\uff1a]", re.IGNORECASE)
_SIGNATURE = re.compile(
    r"(-- ?|(sent (from|via|with)|get outlook for|envoyé (de|depuis)|enviado (desde|do)|inviato da|verzonden \w+|"
    r"отправлено \w+|skickat från) .{1,40}|von meinem .{1,30} gesendet)\s*",
    re.IGNORECASE,
)
_QUOTING = re.compile(r"gmail_(quote|signature)|yahoo_quoted|moz-(cite-prefix|signature)|protonmail_(quote|signature)")
_OUTLOOK = re.compile(r"<div[^>]{0,200}id=.?(x_)?(divRplyFwdMsg|appendonsend)", re.IGNORECASE)
_MAX_LINE = 1000


def from_html(page: str) -> str:
    page = re.sub(r"<blockquote\b", "<p>&gt;</p><blockquote", _OUTLOOK.split(page, maxsplit=1)[0], flags=re.IGNORECASE)
    return html_text(
        page, lambda tag, attributes: tag == "blockquote" or bool(_QUOTING.search(attributes.get("class") or ""))
    )


def own_words(text: str) -> str:
    """Answers written between or under quoted lines are kept."""
    kept: list[str] = []
    lines, quoting = text.split("\n"), False
    for at, line in enumerate(lines):
        short = line[:_MAX_LINE]
        if _RULE.fullmatch(short) or _SIGNATURE.fullmatch(short) or _starts_headers(lines[at : at + 5]):
            break
        if line.lstrip().startswith(">"):
            if not quoting:
                _drop_attribution(kept)
            quoting = True
            continue
        quoting = quoting and not line.strip()
        kept.append(line.rstrip())
        if _WROTE.search(short) and _DATED.search(short) and short.rstrip().endswith((":", "\uff1a")):
            following = next((later for later in lines[at + 1 : at + 5] if later.strip()), "")
            if not following.lstrip().startswith(">"):  # The quoted text is not marked, so it is all that follows.
                _drop_attribution(kept)
                break
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()


def _starts_headers(lines: list[str]) -> bool:
    return bool(_FROM.match(lines[0][:_MAX_LINE])) and sum(bool(_HEADER.match(line)) for line in lines) >= 3


def _drop_attribution(kept: list[str]) -> None:
    """ "On DATE, NAME wrote:", which may have been wrapped."""
    end = next((at for at in range(len(kept), max(len(kept) - 4, 0), -1) if kept[at - 1].strip()), 0)
    if not end or not kept[end - 1].endswith((":", "\uff1a")):
        return
    start = end - 1
    while (
        start > max(end - 3, 0)
        and not re.search(r"\d{4}|\d:\d\d", " ".join(kept[start:end]))
        and kept[start - 1].strip()
    ):
        start -= 1
    if not re.search(r"\d{4}|\d:\d\d", " ".join(kept[start:end])):
        start = end - 1
    if _DATED.search(said := " ".join(kept[start:end])[:_MAX_LINE]) or _WROTE.search(said):
        del kept[start:]
