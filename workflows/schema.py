"""What the pipelines may know about a user, who can be a person, a brand or a company."""

from typing import Annotated

from pydantic import Field

from batonpass import Key

SCHEMA = {
    "audience.who": Key(str, "who the readers or the audience are"),
    "style.tone": Key(str, "the tone or voice, such as plain or formal"),
    "style.max_words": Key(
        Annotated[int, Field(ge=1)],
        "the limit on length, in words",
        merge="latest",
        enforce="max_words",
    ),
    "style.banned_word": Key(str, "a word or term that is banned", many=True, enforce="absent"),
    "style.required_phrase": Key(
        str, "a phrase or sign-off to include", many=True, enforce="present"
    ),
    "process.reviewer": Key(str, "who must review or approve everything", enforce="review"),
    "account.budget": Key(
        str | float, "the budget, or how much they can spend", merge="latest", sensitive=True
    ),
}
