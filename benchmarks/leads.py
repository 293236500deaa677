"""1,000 leads from a file, mirrored to a stand-in for HubSpot that enforces the free plan's rate limit."""

import tempfile
import time
from collections import Counter

from tests.support.hubspot import HubSpot
from tests.support.model_server import ModelServer
from tests.support.processes import Project, wait_for
from tests.support.sales import REPLIES

LEADS, STEPS = 1000, 3


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        HubSpot() as hubspot,
        ModelServer(lambda asked: {"confidence": 0.9} | REPLIES[asked.state]) as model,
    ):
        hubspot.per_10_seconds = 100
        chosen = {f"BATONPASS_{name.upper()}": value for name, value in hubspot.settings().items()}
        with Project(folder, model.environment | chosen) as project:
            rows = (f"lead{n}@company{n}.example,Company {n}" for n in range(LEADS))
            (project.folder / "leads.csv").write_text("\n".join(["Email,Company", *rows]))
            project.up()
            started = time.monotonic()
            project.spawn("-m", "batonpass", "run", "leads", "--from", "leads.csv").wait()
            print(
                f"{Counter(run['status'] for run in project.json('runs'))} after {time.monotonic() - started:.0f} s",
                flush=True,
            )
            wait_for(lambda: len(hubspot.notes) >= STEPS * LEADS, 3600)
            print(
                f"mirrored after {time.monotonic() - started:.0f} s, in "
                f"{len(hubspot.calls):,} calls, {hubspot.limited} refused"
            )
            time.sleep(10)
            print(f"{len(hubspot.contacts)} contacts, {len(hubspot.deals)} deals, {len(hubspot.notes)} notes")
            print(f"{len(project.json('dead-letters', 'list'))} dead letters")


if __name__ == "__main__":
    main()
