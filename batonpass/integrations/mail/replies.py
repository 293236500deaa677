"""What a person wrote, apart from what they quoted. It goes by the marks that mail programs make.

Where those leave any doubt, the text is kept.
"""

import re
from typing import NamedTuple

from batonpass.reading.html import html_text, parse_html

_DATED = re.compile(r"\d{1,2}[:.]\d\d|\d{4}|\S@\S")
_WROTE = re.compile(
    r"\b(wrote|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|kirjoitti|napisa\w+|пишет|написал\w*)\b|写道|작성",
    re.IGNORECASE,
)
_RULE = re.compile(r"\s*(-{2,}[^-].{3,200}-{2,}|[_-]{3,})\s*")
_FORWARDED = re.compile(
    r"[>\s]*(-{2,}|begin|anfang der|début du|inicio del) ?(\w+ )?(forwarded|weitergeleitete|transféré|réexpédié|"
    r"reenviado|inoltrato|doorgestuurd|encaminhada)\w*( \w+){0,3} ?(-{2,}|:)\s*",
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
    r"((sent (from|via|with)|envoyé (de|depuis)|enviado (desde|do)|inviato da|verzonden \w+|отправлено \w+|"
    r"skickat från)( [\w-]+){1,4}|get outlook for \w+ ?(<\S+>|\(\S+\))?|von meinem .{1,30} gesendet)\s*",
    re.IGNORECASE,
)
_QUOTES = ".gmail_quote, .yahoo_quoted, .protonmail_quote, .moz-cite-prefix, .zmail_extra"
_MAX_LINE, _SIGNATURE_LINES = 1000, 10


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
    """Answers written between or under quoted lines are kept."""
    lines = text.split("\n")
    forwards = _FORWARDING.match(subject)
    kept, quoted, rest = list[str](), list[str](), list[str]()
    for at, line in enumerate(lines):
        if not quoted and _FORWARDED.fullmatch(line[:_MAX_LINE]):
            return MailText(_unsigned(kept), "\n".join(lines[at:]).strip())
        if line.lstrip().startswith(">"):
            if not lines[at - 1].lstrip().startswith(">"):
                _drop_attribution(kept)
            quoted.append(line)
            kept += [""] * (kept[-1:] != [""])
        elif _starts_headers(lines[at : at + 8]):
            rest = lines[at:]
            break
        else:
            kept.append(line.rstrip())
            if _ends_in_attribution(kept) and not "".join(
                lines[at + 1 : at + 5]
            ).lstrip().startswith(">"):
                _drop_attribution(kept)  # The quoted text is not marked, so it is all that follows.
                rest = lines[at + 1 :]
                break
    own = _unsigned(kept)
    return MailText(own, "\n".join(quoted + rest).strip() if forwards or (rest and not own) else "")


def _starts_headers(lines: list[str]) -> bool:
    """A quoted message's From and the rest, and not a trip's."""
    ruled = bool(_RULE.fullmatch(lines[0][:_MAX_LINE]))
    block = [line[:_MAX_LINE] for line in lines[ruled:] if line.strip()] if lines[0].strip() else []
    if not (block and _FROM.match(block[0])):
        return False
    headers = [line for line in block if _HEADER.match(line)]
    of_mail = "@" in block[0] or any(map(_SUBJECT.match, headers))
    return (of_mail and len(headers) >= 3) or (ruled and (of_mail or len(headers) == 1))


def _ends_in_attribution(kept: list[str]) -> bool:
    last, said = kept[-1][:_MAX_LINE], " ".join(kept[-3:])[-_MAX_LINE:]
    timed = re.search(r"\d:\d\d", said) and re.search(r"\d{4}|\d/\d|\d\.\d", said)
    return bool(
        last.endswith((":", "\uff1a", "--"))
        and _WROTE.search(last)
        and (timed or re.search(r"\S@\S", said))
    )


def _drop_attribution(kept: list[str]) -> None:
    """ "On DATE, NAME wrote:", which may have been wrapped."""
    end = next(
        (at for at in range(len(kept), max(len(kept) - 4, 0), -1) if kept[at - 1].strip()), 0
    )
    if not end or not kept[end - 1].endswith((":", "\uff1a", "--")):
        return
    start = end - 1
    while (
        start > max(end - 3, 0)
        and not re.search(r"\d{4}|\d:\d\d", " ".join(kept[start:end]))
        and kept[start - 1].strip()
        and not kept[start - 1].endswith((".", "!", "?"))
    ):
        start -= 1
    if not re.search(r"\d{4}|\d:\d\d", " ".join(kept[start:end])):
        start = end - 1
    said = " ".join(kept[start:end])[:_MAX_LINE]
    if (_WROTE.search(said) and (_DATED.search(said) or len(said.split()) < 5)) or re.search(
        r"\d:\d\d.*\S@\S", said
    ):
        del kept[start:]


def _unsigned(kept: list[str]) -> str:
    """Only a short block under the standard mark is a signature, and only the last line a device's."""
    lines = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip().split("\n")
    mark = max((at for at, line in enumerate(lines) if line == "--"), default=0)
    signature = lines[mark + 1 :]
    is_prose = any(
        re.search(r"\?$|^P\.?S\b|(\S+ ){3}\S+[.!]$", line[:_MAX_LINE]) for line in signature
    )
    if mark and len(signature) <= _SIGNATURE_LINES and not is_prose:
        del lines[mark:]
    while lines[1:] and (not lines[-1].strip("_- ") or _DEVICE.fullmatch(lines[-1][:_MAX_LINE])):
        lines.pop()
    return "\n".join(lines)
