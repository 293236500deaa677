"""Semantic memory: finding what bears on a brief, and filing finished work."""

from dataclasses import dataclass

from temporalio import activity

from activities.publishing import Post
from batonpass import Memory, current_step


@dataclass(frozen=True)
class Knowledge:
    memory: Memory

    @activity.defn(name="search_knowledge")
    async def search(self, query: str) -> list[str]:
        return [hit.text[:600] for hit in await self.memory.search(current_step().user, query, limit=3)]

    @activity.defn(name="file_post")
    async def file(self, post: Post) -> str:
        """A repeat replaces what the first filed."""
        step = current_step()
        return await self.memory.remember(step.user, f"# {post.title}\n\n{post.body}", id=f"post-{step.run}")
