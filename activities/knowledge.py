"""Semantic memory: finding what bears on a request, and filing finished work."""

from dataclasses import dataclass

from pydantic import BaseModel
from temporalio import activity

from activities.publishing import Post
from batonpass import Memory, current_step


class Passage(BaseModel):
    """With an `id` and a `text`, it is something that an agent can cite."""

    id: str
    text: str


@dataclass(frozen=True)
class Knowledge:
    memory: Memory

    @activity.defn(name="search_knowledge")
    async def search(self, query: str) -> list[Passage]:
        # Temporal's history keeps the result, so search with no right to sensitive values.
        memory = await self.memory.as_agent("search_knowledge", reads=[])
        hits = await memory.search(current_step().user, query, limit=6)
        texts = [hit for hit in hits if hit.kind != "episode"]
        return [Passage(id=hit.id, text=hit.text[:1200]) for hit in texts[:3]]

    @activity.defn(name="file_post")
    async def file(self, post: Post) -> str:
        """A repeat replaces what the first filed."""
        step = current_step()
        name = f"post-{step.run_key[-12:]}"
        document = await self.memory.add_document(step.user, name, f"# {post.title}\n\n{post.body}")
        return document.name
