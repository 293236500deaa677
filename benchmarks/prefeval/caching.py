"""A real model whose replies are kept on disk, so that a long benchmark can be stopped and run again."""

import json
from dataclasses import asdict

from batonpass import Settings
from batonpass.models.base import Reply
from batonpass.models.registry import Models
from batonpass.protocol.values import digest
from batonpass.settings import cache_folder


class CachedModel:
    def __init__(self, name):
        self.name, self.models = name, Models(Settings())
        self.folder = cache_folder() / "benchmark-replies"
        self.folder.mkdir(exist_ok=True)

    async def ask(self, request):
        turns = [(turn.role, turn.text) for turn in request.turns]
        path = self.folder / digest(self.name, request.system, turns, request.schema, request.settings)
        if not path.exists():
            reply = await (await self.models.get(self.name)).ask(request)
            path.write_text(json.dumps(asdict(reply) | {"calls": []}))
        return Reply(**json.loads(path.read_text()))

    async def check(self): ...

    async def prepare(self): ...

    async def close(self):
        await self.models.close()
