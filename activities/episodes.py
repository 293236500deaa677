"""Episodic memory: a line about each run, for the same user's later runs."""

from dataclasses import dataclass
from textwrap import shorten

from temporalio import activity

from activities.publishing import Post
from batonpass import Memory, current_step


@dataclass(frozen=True)
class Episodes:
    memory: Memory

    @activity.defn(name="look_back")
    async def look_back(self) -> list[str]:
        return (await self.memory.look_back(current_step().user, limit=3)).lines

    @activity.defn(name="summarise_run")
    async def summarise(self, brief: str, post: Post) -> str:
        """A repeat replaces the first summary."""
        summary = f"Asked for: {shorten(brief[:1000], 200).rstrip('.')}. Published as: {shorten(post.title[:1000], 200)}"
        await self.memory.summarise(summary)
        return summary
