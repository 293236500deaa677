"""The local activity that finds decisions which SQL has, and which Temporal lost when it died."""

from batonpass.protocol.jobs import DecisionQuery
from batonpass.protocol.values import Json
from batonpass.runtime.activities.services import Services
from batonpass.store import journal


async def recall_decisions(services: Services, query: DecisionQuery) -> list[Json]:
    found = await services.database.read(journal.decisions_in, query.execution, query.reviews)
    return [decision.data() for decision in found]
