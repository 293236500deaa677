"""Messages as mail clients and servers write them."""

from datetime import UTC, datetime

import pytest

from batonpass import InputError
from batonpass.integrations.mail.intent import opts_out, verdict
from batonpass.integrations.mail.reading import Mail, is_authentic, parse
from batonpass.integrations.mail.writing import compose
from tests.support.files import INPUTS


def mail(body="Yes", **headers):
    lines = [
        f"{name.replace('_', '-')}: {value}" for name, value in ({"From": "Ann <Ann@a.example>"} | headers).items()
    ]
    return Mail.read("\r\n".join([*lines, "", ""]).encode() + (body if isinstance(body, bytes) else body.encode()))


@pytest.mark.parametrize(
    "body",
    [
        "Yes\n\nOn Mon, 4 May 2026 at 09:00, A Very Long Name <\nbot@b.example> wrote:\n\n> No",
        "Yes\n04.05.2026 09:00 пользователь <\nbot@b.example> написал:\n\n> No",
        "Yes\n\nAm 04.05.26 um 09:00 schrieb Bot:\n> No",
        "Yes\n\n2026年5月4日(月) 9:00 Bot <bot@b.example>:\n> No",
        "Yes\n\nBot wrote:\n> No",
        "On 05/04/2026 09:00 AM, Bot wrote:\n> No\nYes",
        "Yes\n\n  On Monday, May 4, 2026, 09:00:00 AM GMT, Bot <bot@b.example> wrote:\n\n No",
        "Yes\n\n-----Ursprüngliche Nachricht-----\nVon: Bot\n\nNo",
        "Yes\n\nDe : Bot <bot@b.example>\nEnvoyé : lundi\nÀ : Ann\nObjet : x\n\nNo",
        "Yes\n\nGet Outlook for iOS<https://x.example>\n________________________________\nFrom: Bot\nNo",
        "Yes\n\n-- \nAnn, Director",
    ],
)
def test_quotes_and_signatures_are_stripped(body):
    assert mail(body.replace("\n", "\r\n")).text == "Yes"


def test_what_only_looks_like_a_quote_is_kept():
    text = "From: Oslo to Lima is far.\nMy list for 2026:\n- one\n\nYou wrote: soon. When?"
    assert mail(text).text == text


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ('<div>Café</div><div class="gmail_quote">On 4 May, Bot wrote:<blockquote>No</blockquote></div>', "text/html"),
        ('<p>Caf&eacute;</p><hr><div id="divRplyFwdMsg"><b>From:</b> Bot</div><div>No</div>', "text/html"),
        ("Café<br><div>On 4 May 2026, at 09:00, Bot wrote:</div><blockquote type=cite>No</blockquote>", "text/html"),
        ("Café".encode("cp1252"), "text/plain; charset=iso-8859-1"),
        ("Café".encode("cp1252"), "text/plain; charset=utf-8"),
        ("Café", "text/plain; charset=no-such-thing"),
    ],
)
def test_html_and_any_charset_read_alike(body, kind):
    assert mail(body, Content_Type=kind).text == "Café"


@pytest.mark.parametrize("kind", ["text/plain", "text/plain; charset=utf-8"])
@pytest.mark.parametrize(
    "ending", [b"\xc3", b"\x92", b"\x1b[31merror\x1b[0m", b"\x1a", bytes(range(256))], ids=range(5)
)
def test_no_stray_byte_keeps_a_mail_from_being_read(ending, kind):
    assert mail("Please stop. Zoë Müller, Café ".encode() + ending, Content_Type=kind).text.startswith("Please stop.")


@pytest.mark.parametrize(
    ("header", "hour"), [("Mon, 4 May 2026 09:00:00 +0200", 7), ("4 May 2026 09:00 -0000", 9), ("soon", None)]
)
def test_a_mails_date_is_read_if_it_can_be(header, hour):
    date = mail("Hi", Date=header).date
    assert (date and date.utctimetuple().tm_hour) == hour


@pytest.mark.parametrize(
    ("headers", "body", "kind"),
    [
        ({"Auto_Submitted": "no", "Subject": "Re: my out of office setting"}, "", "personal"),
        ({"Auto_Submitted": "auto-replied"}, "", "automatic"),
        ({"Return_Path": "<>"}, "", "automatic"),
        ({"Subject": "=?utf-8?q?R=C3=A9ponse_automatique?= : x"}, "", "automatic"),
        ({"List_Id": "<news.a.example>"}, "", "automatic"),
        ({"X_Failed_Recipients": "x@a.example"}, "", "bounce"),
        ({"From": "MAILER-DAEMON@a.example"}, "Action: failed", "bounce"),
        ({"From": "MAILER-DAEMON@a.example"}, "Action: delayed", "delay"),
    ],
)
def test_robots_are_told_from_people(headers, body, kind):
    assert mail(body, **headers).kind == kind


@pytest.mark.parametrize(
    ("results", "authentic"),
    [
        ("mx.ours.example; spf=fail; dmarc=pass (p=none) header.from=a.example", True),
        ("mx.ours.example 1; dkim=pass header.i=@a.example", True),
        ("mx.other.example; dmarc=pass header.from=a.example", False),
        ("mx.ours.example; dkim=pass header.d=evil.example; dmarc=fail header.from=a.example", False),
        ("mx.ours.example; dkim=pass header.d=a.example.evil.example", False),
        ("mx.ours.example; spf=pass smtp.mailfrom=a.example", False),
        ("mx.ours.example; spf=fail (x; dmarc=pass header.from=a.example )", False),
        ('mx.ours.example; spf=none smtp.mailfrom="; dmarc=pass header.from=a.example "@evil.example', False),
    ],
)
def test_only_our_own_servers_word_authenticates(results, authentic):
    found = mail(Authentication_Results=results)
    assert is_authentic(found, "mx.ours.example") == authentic
    assert not is_authentic(found, None)


def test_a_verdict_is_plain_or_is_none():
    assert [verdict(text) for text in ("Approve.\nThanks", "reject: too long\nand dull")] == [
        ("approve", ""),
        ("reject", "too long\nand dull"),
    ]
    assert not any(map(verdict, ["approve?", "approve if Bo does", "rejection", ""]))


def test_broken_mime_is_named():
    with pytest.raises(InputError, match="MIME is broken"):
        mail("no parts here", Content_Type='multipart/mixed; boundary="b"')


@pytest.mark.parametrize(
    "text", ["a\r\nBcc: x@evil.example", "=?utf-8?q?a=0D=0ABcc:_x@evil.example?=", "é\u2028Bcc: x"]
)
def test_text_cannot_add_a_header(text):
    fixed = {"text": "", "id": "<1@a.example>", "at": datetime.now(UTC)}
    message = compose(sender=(text, "a@a.example"), to=("", "b@a.example"), subject=text, **fixed)
    assert "Bcc" not in parse(message.as_bytes())
    with pytest.raises(InputError, match="not a mail address"):
        compose(sender=("", "a@a.example"), to=("", f"b@a.example{text}"), subject="", **fixed)


@pytest.mark.parametrize(
    ("text", "stops"),
    [
        ("Stop sending me these.", True),
        ("Don't email me again", True),
        ("STOP", True),
        ("Please stop sending me spam.", True),
        ("Please don't send the blue one.", False),
    ],
)
def test_an_opt_out_is_told_from_an_instruction(text, stops):
    assert opts_out(text) == stops


def saved(name):
    return Mail.read((INPUTS / f"{name}.eml").read_bytes())


@pytest.mark.parametrize(
    ("name", "ending", "stops"),
    [
        ("optout-curly", "again.", True),
        ("optout-plain", "your list.", True),
        ("not-optout-negated", "these!", False),
        ("not-optout-question", "your tool?", False),
        ("quote-kept", "Yes, Tuesday works.", False),
        ("quote-kept-wrapped", "Yes, Tuesday works.", False),
        ("lost-after-rule", "Please refund order 1042.", False),
        ("lost-after-from", "Two adults, one bag.", False),
        ("forwarded", "> My lamp arrived broken.", False),
    ],
)
def test_a_persons_words_are_kept_and_only_they_are_judged(name, ending, stops):
    found = saved(name)
    assert (found.text[-len(ending) :], found.opts_out) == (ending, stops)


@pytest.mark.parametrize(
    "text",
    [
        "Hi\n--\nPlease refund the order that I placed.",
        "Sent from my office in Oslo, it never came.\nPlease look.",
        "Yes\n\nSent from my iPhone\n\nPS Bring the contract.",
        "In 2024 your colleague wrote:\n\nwe would match any price.",
    ],
)
def test_a_doubtful_cut_is_not_made(text):
    assert mail(text).text == text


def test_a_forwarded_opt_out_is_not_the_senders():
    found = mail("See below.\n\nFrom: bo@b.example\nTo: Ann\nSubject: x\n\nUnsubscribe me.", Subject="Fw: x")
    assert (found.text[-17:], found.opts_out) == ("> Unsubscribe me.", False)


def test_verdicts_are_understood_as_people_write_them():
    names = ("approve-thanks", "approve-condition", "reject-because")
    assert [verdict(saved(name).text) for name in names] == [
        ("approve", ""),
        None,
        ("reject", "because the price is wrong"),
    ]
    assert verdict("Hello Kai,\n\nLooks good to me, go ahead.\n\nBest regards,\nMarta Vogel") == ("approve", "")
    assert verdict("I can't approve this, the total is off.")[0] == "reject"
    conditional = ["Approved, provided Kim signs.", "Approve for 40", "OK but drop the emoji", "Approved.\nHalve it."]
    assert [verdict(text) for text in conditional] == [None] * 4


def test_only_a_bounce_that_blames_the_address_suppresses_it():
    found = [saved(name) for name in ("bounce-no-parts", "bounce-mailbox-full")]
    assert [(one.kind, one.undeliverable) for one in found] == [("bounce", True), ("bounce", False)]


def test_microsofts_nameless_results_count_only_by_a_setting():
    results = "spf=pass (sender IP is 192.0.2.1) smtp.mailfrom=a.example;dmarc=pass action=none header.from=a.example"
    nameless, named = mail(Authentication_Results=results), mail(Authentication_Results=f"mx.other.example; {results}")
    assert [is_authentic(nameless, "spf=pass", nameless=trusted) for trusted in (False, True)] == [False, True]
    assert not is_authentic(named, None, nameless=True)


@pytest.mark.parametrize(
    "text",
    [
        *("Ja graag, stuur de offerte maar.", "Stop maar even langs op kantoor.", "Oui", "はい、お願いします。"),
        *("Afmelden", "Hallo,\nAbmelden", "退订", "Thanks for your note. Bitte schreiben Sie mir nicht mehr."),
        *("Thanks.\nAfmelden", "Thanks for the offer.\nОтписаться", "Désabonnez-moi,", "Ok Bitte Keine Werbung Mehr"),
        "Approve\nNicht",
        "Approved. Bedankt, maar wacht tot vrijdag.",
    ],
)
def test_what_no_classifier_can_read_is_held_and_is_no_verdict(text):
    assert (opts_out(text), verdict(text)) == (None, None)


def test_names_and_rare_words_do_not_make_english_unreadable():
    assert opts_out("Priyanka,\n\nTuesday works for me.\n\nGiuseppe Rossi\nVia Roma 3, Milano") is False
    assert opts_out("Do you have it in blue?", "Lampshade query") is False
    assert opts_out("Sent from my iPhone", "Afmelden") is None
    assert mail("Tuesday works.\nsiobhan", From="Siobhan Ward <s@a.example>", Subject="Re: x").opts_out is False
    assert verdict("reject: te duur") == ("reject", "te duur")
