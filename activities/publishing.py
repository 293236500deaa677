"""Publishing a post as a Markdown file."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field
from temporalio import activity

from batonpass import current_step


class Draft(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    title: str = Field(min_length=1)
    body: str = Field(min_length=1, description="the whole post, in Markdown, without the title")


class Post(Draft):
    path: str


@dataclass(frozen=True)
class Publisher:
    folder: Path

    @activity.defn(name="publish_post")
    def publish(self, draft: Draft) -> Post:
        """A repeat writes the same file again, because the effect's key is in its name."""
        words = re.findall(r"\w+", draft.title.lower())
        slug = "-".join(words)[:50].strip("-") or "post"
        path = self.folder / f"{slug}-{current_step().idempotency_key[:10]}.md"
        self.folder.mkdir(parents=True, exist_ok=True)
        heading = " ".join(draft.title.split())
        unfinished = path.with_suffix(".part")
        unfinished.write_text(f"# {heading}\n\n{draft.body}\n", encoding="utf-8")
        unfinished.replace(path)
        return Post(title=draft.title, body=draft.body, path=str(path))
