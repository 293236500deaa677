"""Telling what a person wrote from what they quoted, by the conventions of mail programs.

Where those leave any doubt, the text is kept.
"""

import re
from typing import NamedTuple

from batonpass.reading.html import html_text, parse_html

_DATED = re.compile(r"\d{1,2}[:.]\d\d|\d{4}|\S@\S")
_WROTE = re.compile(
    r"\b(wrote|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|kirjoitti|"
    r"napisa\w+|пишет|написал\w*)\b|写道|작성",
    re.IGNORECASE,
)
_RULE = re.compile(r"\s*(-{2,}[^-].{3,200}-{2,}|[_-]{3,})\s*")
_FORWARDED = re.compile(
    r"[>\s]*(-{2,}|begin|anfang der|début du|inicio del) ?(\w+ )?"
    r"(forwarded|weitergeleitete|transféré|réexpédié|reenviado|inoltrato|doorgestuurd|encaminhada)"
    r"\w*( \w+){0,3} ?(-{2,}|:)\s*",
    re.IGNORECASE,
)
_FORWARDING = re.compile(r"\W*(fwd?|wg|tr|rv|enc|转发)\s*[:\uff1a]", re.IGNORECASE)
_HEADER = re.compile(r"\s*\*{0,2}[^\W\d][\w -]{0,14}\*{0,2}[ \u00a0]?[:\uff1a]")
_FROM = re.compile(
    r"\W*(from|von|de|da|van|från|fra|od|от|发件人|寄件者|差出人|보낸 사람)\W*[:\uff1a]",
    re.IGNORECASE,
)
_SUBJECT = re.compile(
    r"\W*(subject|betreff|objet|asunto|oggetto|onderwerp|assunto|ämne|emne|temat|тема|主题|件名)"
    r"\W*[:\uff1a]",
    re.IGNORECASE,
)
_DEVICE = re.compile(
    r"((sent (from|via|with)|envoyé (de|depuis)|enviado (desde|do)|inviato da|"
    r"verzonden \w+|отправлено \w+|skickat från)( [\w-]+){1,4}|"
    r"get outlook for \w+ ?(<\S+>|\(\S+\))?|von meinem .{1,30} gesendet)\s*",
    re.IGNORECASE,
)
_QUOTES = ".gmail_quote, .yahoo_quoted, .protonmail_quote, .moz-cite-prefix, .zmail_extra"
_YEAR_OR_TIME = re.compile(r"\d{4}|\d:\d\d")
_ATTRIBUTION_ENDS = (":", "\uff1a", "--")
_MAX_LINE = 1000
_SIGNATURE_LINES = 10


class MailText(NamedTuple):
    own: str
    passed_on: str  # What they forwarded, or what may be their own words under a quote.

    @property
    def text(self) -> str:
        quoted = "\n".join(f"> {line}".rstrip() for line in self.passed_on.splitlines())
        return f"{self.own}\n\n{quoted}".strip()


def from_html(markup: str) -> str:
    page = parse_html(markup)
    for quote in page.select(_QUOTES):
        quote.name = "blockquote"
    for start in page.select("[id$=divRplyFwdMsg]"):
        start.insert_before(page.new_tag("hr"))
    return html_text(page)


def split_body(text: str, subject: str = "") -> MailText:
    """Separates the writer's own words from the rest. Answers among quoted lines are kept."""
    lines = text.split("\n")
    kept: list[str] = []
    quoted: list[str] = []
    rest: list[str] = []
    for at, line in enumerate(lines):
        if not quoted and _FORWARDED.fullmatch(line[:_MAX_LINE]):
            return MailText(_without_signature(kept), "\n".join(lines[at:]).strip())
        if _is_quoted(line):
            if not _is_quoted(lines[at - 1]):
                _drop_attribution(kept)
            quoted.append(line)
            if not kept or kept[-1]:
                kept.append("")
        elif _starts_headers(lines[at : at + 8]):
            rest = lines[at:]
            break
        else:
            kept.append(line.rstrip())
            if _ends_in_attribution(kept) and not _is_quoted("".join(lines[at + 1 : at + 5])):
                _drop_attribution(kept)  # The quoted text has no `>`, so it is all that follows.
                rest = lines[at + 1 :]
                break
    own = _without_signature(kept)
    if _FORWARDING.match(subject) or (rest and not own):
        return MailText(own, "\n".join(quoted + rest).strip())
    return MailText(own, "")


def _is_quoted(line: str) -> bool:
    return line.lstrip().startswith(">")


def _starts_headers(lines: list[str]) -> bool:
    """Whether lines begin with a quoted message's headers, and not, say, a trip's From and To."""
    if not lines[0].strip():
        return False
    is_ruled = bool(_RULE.fullmatch(lines[0][:_MAX_LINE]))
    if is_ruled:
        lines = lines[1:]
    block = [line[:_MAX_LINE] for line in lines if line.strip()]
    if not (block and _FROM.match(block[0])):
        return False
    headers = [line for line in block if _HEADER.match(line)]
    is_of_mail = "@" in block[0] or any(map(_SUBJECT.match, headers))
    if is_ruled:
        return is_of_mail or len(headers) == 1
    return is_of_mail and len(headers) >= 3


def _ends_in_attribution(kept: list[str]) -> bool:
    """Whether the last lines read like "On DATE, NAME wrote:"."""
    last = kept[-1][:_MAX_LINE]
    if not (last.endswith(_ATTRIBUTION_ENDS) and _WROTE.search(last)):
        return False
    ending = " ".join(kept[-3:])[-_MAX_LINE:]
    has_date_and_time = re.search(r"\d:\d\d", ending) and re.search(r"\d{4}|\d/\d|\d\.\d", ending)
    return bool(has_date_and_time or re.search(r"\S@\S", ending))


def _drop_attribution(kept: list[str]) -> None:
    """Removes a final "On DATE, NAME wrote:", which may be wrapped, and blank lines after it."""
    ends = range(len(kept), max(len(kept) - 4, 0), -1)
    end = next((at for at in ends if kept[at - 1].strip()), 0)
    if not end or not kept[end - 1].endswith(_ATTRIBUTION_ENDS):
        return
    start = _attribution_start(kept, end)
    text = " ".join(kept[start:end])[:_MAX_LINE]
    says_who_wrote = _WROTE.search(text) and (_DATED.search(text) or len(text.split()) < 5)
    has_time_and_address = re.search(r"\d:\d\d.*\S@\S", text)
    if says_who_wrote or has_time_and_address:
        del kept[start:]


def _attribution_start(kept: list[str], end: int) -> int:
    """The line with the date, among the three before `end`, or else the last of them."""
    first = max(end - 3, 0)
    for start in reversed(range(first, end)):
        if _YEAR_OR_TIME.search(" ".join(kept[start:end])):
            return start
        above = kept[start - 1]
        if not above.strip() or above.endswith((".", "!", "?")):
            break
    return end - 1


def _without_signature(kept: list[str]) -> str:
    """Drops a short block under `--`, and last lines such as "Sent from my phone"."""
    lines = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip().split("\n")
    dashes = max((at for at, line in enumerate(lines) if line == "--"), default=0)
    signature = lines[dashes + 1 :]
    is_prose = any(
        re.search(r"\?$|^P\.?S\b|(\S+ ){3}\S+[.!]$", line[:_MAX_LINE]) for line in signature
    )
    if dashes and len(signature) <= _SIGNATURE_LINES and not is_prose:
        del lines[dashes:]
    while len(lines) > 1 and _is_footer(lines[-1]):
        lines.pop()
    return "\n".join(lines)


def _is_footer(line: str) -> bool:
    return not line.strip("_- ") or bool(_DEVICE.fullmatch(line[:_MAX_LINE]))
