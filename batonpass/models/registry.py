"""Models by name, made on first use."""

import asyncio

from batonpass.models.base import Model
from batonpass.models.local import LocalModel
from batonpass.settings import Price, Settings


def provider_of(name: str) -> str:
    return name.partition(":")[0]


def _make(name: str, price: Price | None) -> Model:
    if provider_of(name) == "local":
        return LocalModel(name.partition(":")[2])
    from batonpass.models.hosted.model import HostedModel

    return HostedModel(name, price)


class Models:
    def __init__(self, settings: Settings, stand_in: Model | None = None) -> None:
        """With a `stand_in`, that model answers under every name."""
        self._stand_in = stand_in
        self._prices = settings.prices
        self._made: dict[str, Model] = {}
        self._making = asyncio.Lock()

    async def get(self, name: str) -> Model:
        if self._stand_in:
            return self._stand_in
        if name not in self._made:
            async with self._making:
                if name not in self._made:
                    self._made[name] = await asyncio.to_thread(_make, name, self._prices.get(name))
        return self._made[name]

    async def close(self) -> None:
        for model in self._made.values():
            await model.close()
