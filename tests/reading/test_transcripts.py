"""Exports of chats: only the user's words are taken, and a file that is not understood is refused."""

import json

import pytest

from batonpass.memory.beliefs.conversation import as_conversation, user_sentences
from batonpass.reading.chats.turns import TranscriptError
from tests.support.files import INPUTS

HERS, HIS = "I want it plain.", "I prefer a jokey tone."


def hers(transcript, notes=None, speaker="Ana Reed"):
    warn = [].append if notes is None else notes.append
    return [said.text for said in user_sentences(transcript, speaker=speaker, is_imported=True, warn=warn)]


@pytest.mark.parametrize("path", sorted(INPUTS.glob("export-*")), ids=lambda path: path.name)
def test_each_known_export_gives_her_one_sentence(path):
    expected = "I never want emoji in my posts." if "bold" in path.name else "I always want metric units."
    assert hers(path.read_text()) == [expected]
    if "chatgpt" not in path.name:  # It has only roles, so the user needs no name.
        with pytest.raises(TranscriptError, match=r"'Cy' never speaks.*Ana Reed"):
            hers(path.read_text(), speaker="Cy")


@pytest.mark.parametrize(
    "stamp",
    [
        "14/11/23, 10:00 - ",
        "11/14/23, 10:00\u202fPM - ",
        "14/11/2023, 10:00 p.\xa0m. - ",
        "14.11.23, 10:00 nachm. - ",
        "\u200e[14.11.2023 10.00.05] ",
        "[10:00, 14/11/2023] ",
        "2023/11/14 下午10:00 - ",
        "2023. 11. 14. 오후 10:00 - ",
        "14/11/2023 à 10:00 - ",
    ],
)
@pytest.mark.parametrize("other", ["Bo 🌻", "~\u202fBo", "🌻", "Lund, Bo (work)", "+44 7700 900123", "4B's teacher!"])
def test_whatsapp_is_read_in_any_language_and_with_any_names(stamp, other):
    lines = [
        f"{stamp}Messages are encrypted.",
        f"{stamp}Ana Reed 🎈: {HERS}",
        "Note: no fuss.",
        f"{stamp}{other}: {HIS}",
    ]
    said = user_sentences("\r\n".join([*lines, HIS, f"{stamp}Ana Reed left"]), speaker="Ana Reed")
    assert [(one.text, one.at) for one in said] == [(HERS, 1699920000), ("Note: no fuss.", 1699920000)]


@pytest.mark.parametrize("other", ["Bo 🌻", "~ Bo", "Lund, Bo (work)", "2Pac", 'Robert "Bob" Lee', "田中： "])
def test_any_name_ends_her_turn_in_plain_text_too(other):
    assert hers(f"Our chat, I like to keep it\nAna Reed: {HERS}\n{other}: be jokey") == [HERS]


def node(parent, role, text):
    return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": [{"image": 1}, text]}}}


def telegram(**more):
    return {"type": "message", "from": "Ana Reed", "text": HERS} | more


@pytest.mark.parametrize(
    ("export", "note"),
    [
        (
            [{"current_node": "c", "mapping": {"a": {}, "b": node("a", "user", HIS), "c": node("a", "user", HERS)}}],
            "edited",
        ),
        (
            [{"name": HIS, "chat_messages": [{"sender": "human", "text": HERS}, {"sender": "assistant", "text": HIS}]}],
            "",
        ),
        ({"contents": [{"role": "user", "parts": [{"text": HERS}]}, {"role": "model", "parts": [{"text": HIS}]}]}, ""),
        ({"conversations": [{"from": "human", "value": HERS}, {"from": "gpt", "value": HIS}]}, ""),
        ({"chats": {"list": [{"messages": [telegram(), telegram(text=HIS, forwarded_from="Bo")]}]}}, "forwarded"),
        ({"messages": [{"type": "service"}, telegram(text=[{"type": "blockquote", "text": HIS}, HERS])]}, ""),
        (
            [
                {"ts": "2", "user": "U1", "text": f"&gt; {HIS}\n{HERS}"},
                {"ts": "1", "user": "U1", "text": "Hi", "user_profile": {"real_name": "Ana Reed"}},
                {"ts": "3", "user": "U1", "text": HIS, "subtype": "channel_purpose"},
            ],
            "",
        ),
        (
            {
                "guild": {},
                "channel": {},
                "messages": [
                    {"author": {"name": "ana", "nickname": "Ana Reed"}, "content": HERS, "timestamp": "2023-11-14"},
                    {"author": {"name": "bo"}, "content": HIS, "timestamp": "2023-11-14"},
                ],
            },
            "",
        ),
    ],
)
def test_what_she_did_not_write_or_keep_is_left_out(export, note):
    assert hers(json.dumps(export), notes := []) == [HERS]
    assert [note in said for said in notes] == ([True] if note else [])


def test_messenger_is_read_oldest_first_and_in_its_own_spelling():
    messages = [(2e12, "I like tea."), (1e12, "I like cafÃ©s.")]
    export = {"messages": [{"sender_name": "ZoÃ«", "timestamp_ms": at, "content": text} for at, text in messages]}
    assert hers(export, speaker="Zoë") == ["I like cafés.", "I like tea."]


def test_a_telegram_page_keeps_emphasis_and_joined_messages_but_no_forwards():
    name = '<div class="from_name">Ana Reed <span>via @bot</span></div>'
    bodies = [
        f'{name}<div class="text">I <b>never</b> want emoji.</div>',
        f'<div class="forwarded body"><div class="from_name">Bo</div><div class="text">{HIS}</div></div>',
        f'<div class="text">{HERS}</div>',
    ]
    page = "<!DOCTYPE html>" + "".join(f'<div class="message default">{body}</div>' for body in bodies)
    assert hers(page) == ["I never want emoji.", HERS]


@pytest.mark.parametrize(
    "unknown",
    [
        json.dumps({"log": [{"who": "Ana Reed", "said": HERS}, {"who": "Bo", "said": HIS}]}),
        json.dumps([HERS, HIS]),
        {"log": [{"who": "Bo", "said": HIS}]},
        {"mapping": {"a": {"message": {"author": "Bo"}}}},
        {"messages": [{"sender_name": "Bo", "content": [HIS]}]},
        f"<html><p>Bo: {HIS}</p></html>",
        f'<?xml version="1.0"?><sms body="{HIS}"/>',
    ],
)
def test_an_unknown_shape_is_never_the_users_prose(unknown):
    with pytest.raises(TranscriptError, match="no transcript that is known"):
        hers(unknown, speaker=None)


def test_a_form_given_to_a_run_is_all_the_users():
    assert [said.text for said in user_sentences(as_conversation({"answers": [{"type": "tone", "mine": HERS}]}))][
        -1
    ] == HERS


def test_a_refused_file_is_named_and_the_rest_are_imported(project):
    files = {
        "a.txt": HIS,
        "b.csv": f"from,text\nBo,{HIS}",
        "c.txt": f"Me: {HIS}\nBo: Yes.",
        "d.txt": f"Ana Reed: {HERS}",
    }
    (folder := project.folder / "chats").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    options = ["--user", "ana", "--speaker", "Ana Reed", "--model", "none", "--json"]
    report = json.loads(project.cli("memory", "import", folder, *options, check=False).stdout)
    assert {item["path"][-5:]: item["learned"] for item in report} == {
        "a.txt": None,
        "b.csv": None,
        "c.txt": None,
        "d.txt": 1,
    }
    [confirmed] = project.json("memory", "confirm", HERS, "--user", "ana")
    assert (confirmed["value"], confirmed["remark"]) == (HERS, False)


@pytest.mark.parametrize(
    "transcript",
    [
        f"Me: {HERS}\nYou: {HIS}",
        [{"role": "user", "name": "Bo", "content": HIS}, {"role": "user", "name": "Ana Reed", "content": HERS}],
    ],
)
def test_two_people_who_could_be_the_user_need_a_name(transcript):
    with pytest.raises(TranscriptError, match="cannot be told"):
        hers(transcript, speaker=None)
    assert hers(transcript, speaker="Me" if isinstance(transcript, str) else "Ana Reed") == [HERS]


def test_a_sentence_in_captions_may_take_several_cues():
    cues = [("Ana Reed", "I never want"), ("Ana Reed", "emoji."), ("Bo Lund (Customer Success, London and Oslo)", HIS)]
    blocks = [f"ab12-cd/{n}-1\n00:0{n}.000 --> 00:09.000\n<v {name}>{text}</v>" for n, (name, text) in enumerate(cues)]
    assert hers("\n\n".join(["WEBVTT", *blocks])) == ["I never want emoji."]
