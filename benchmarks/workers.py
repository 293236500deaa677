"""What a run costs on PostgreSQL with 1, 2 and 4 workers: `python -m benchmarks.workers`."""

import asyncio
import gc
import json
import re
import sys
import time
from collections import Counter
from pathlib import Path
from uuid import uuid4

import psutil
import psycopg
from sqlalchemy import Engine, event
from temporalio.client import Client

from batonpass.telemetry import logs
from batonpass.testing import temporal_server
from benchmarks.speed.measuring import throughput
from benchmarks.speed.ours import serving
from tests.support.postgres import postgres_server

RUNS, QUEUE, SAMPLE_SECONDS = 400, "shared", 0.01


async def work(address, url):
    """One worker. For each line that it is sent, it prints what it has used so far."""
    used = Counter()

    @event.listens_for(Engine, "before_cursor_execute")
    def count(_connection, _cursor, statement, *_):
        used["statements"] += 1
        if written := re.match(r"(?:INSERT INTO|UPDATE|DELETE FROM) batonpass_(\w+)", statement):
            used[f"writes to {written[1]}"] += 1

    async with serving(await Client.connect(address), database_url=url, task_queue=QUEUE):
        gc.freeze()
        while await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(used | Counter(cpu=time.process_time())), flush=True)


async def used_by(workers, postgres):
    total = Counter()
    for worker in workers:
        worker.stdin.write(b"\n")
        total.update(json.loads(await worker.stdout.readline()))
    server = psutil.Process(int(Path(postgres.folder, "data", "postmaster.pid").read_text().split()[0]))
    total["database"] = sum(server.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in server.children())
    return total


async def watch_locks(url, waiting):
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        while True:
            found = await connection.execute("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
            waiting.append((await found.fetchone())[0])
            await asyncio.sleep(SAMPLE_SECONDS)


async def trial(postgres, count):
    async with temporal_server() as temporal:
        url, pipes = postgres.new_database(), {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        command = sys.executable, "-m", "benchmarks.workers", temporal.service_client.config.target_host, url
        workers = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(count)]

        def run():
            return temporal.execute_workflow("job", {"user": "ada", "text": "go"}, id=uuid4().hex, task_queue=QUEUE)

        await used_by(workers, postgres)
        await throughput(run, 50)
        before, waiting = await used_by(workers, postgres), []
        watching = asyncio.create_task(watch_locks(url, waiting))
        rate = await throughput(run, RUNS)
        watching.cancel()
        each = Counter({name: amount / RUNS for name, amount in (await used_by(workers, postgres) - before).items()})
        for worker in workers:
            worker.stdin.close()
            await worker.wait()
    writes = ", ".join(f"{name.split()[-1]} {amount:.2f}" for name, amount in each.most_common() if " " in name)
    print(
        f"{count} worker(s): {rate:.1f} runs/s. A run: {each['statements']:.1f} statements, "
        f"{1000 * sum(waiting) / len(waiting) / rate:.1f} ms waiting for locks, CPU {1000 * each['cpu']:.0f} ms in "
        f"workers and {1000 * each['database']:.0f} ms in PostgreSQL. Writes: {writes}",
        flush=True,
    )


async def main():
    async with postgres_server() as postgres:
        for count in (1, 2, 4):
            await trial(postgres, count)


if __name__ == "__main__":
    logs.configure("error")
    asyncio.run(work(*sys.argv[1:]) if sys.argv[1:] else main())
