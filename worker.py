"""The application's Temporal worker. Every pipeline in `workflows/` is served."""

import workflows
from activities.documents import Documents
from activities.episodes import Episodes
from activities.knowledge import Knowledge
from activities.orders import Orders
from activities.publishing import Publisher
from activities.sales import Crm, Sender
from activities.support import Handovers, Shop
from batonpass import Application, Instantly, Mailer, Memory, Settings
from workflows.schema import SCHEMA


def activities(memory: Memory, settings: Settings) -> list[object]:
    return [
        Knowledge(memory),
        Episodes(memory),
        Documents(memory),
        Publisher(settings.home / "published"),
        Handovers(memory),
        Shop(settings.home, Mailer(memory)),
        Orders(settings.home),
        Crm(memory),
        Sender(Mailer(memory), Instantly(memory)),
    ]


app = Application(workflows, activities=activities, schema=SCHEMA)

if __name__ == "__main__":
    app.serve()
