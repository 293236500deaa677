import argparse
import asyncio
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from uuid import uuid4

from batonpass.memory.beliefs.requirements import contains, count_words
from batonpass.memory.working import DATA_ONLY
from batonpass.protocol.values import encode
from batonpass.telemetry import logs
from batonpass.testing import harness
from benchmarks.figures import paired, share
from benchmarks.prefeval import baselines, cases
from benchmarks.prefeval.caching import CachedModel
from benchmarks.prefeval.relay import APPLICATION, BANNED, BUDGET, MAX_WORDS, Watched


async def relay(test, watched, case):
    watched.case, watched.asked, user = case, [], uuid4().hex
    for key, value in (("account.budget", BUDGET), ("style.banned_word", BANNED), ("style.max_words", MAX_WORDS)):
        await test.memory.set(user, key, value)
    given = {"user": user, "conversation": case.conversation, "question": case.question, "options": case.options}
    run, outputs, overridden = await test.start("relay", given), {}, False
    async for event in test.events(run):
        assert event.kind != "parked", event.details
        if event.kind == "review_opened":
            await test.decide(event.details["review"], "approve", by="benchmark")
        overridden |= bool(event.details.get("overrides"))
        outputs |= {event.state: event.details["output"]} if event.kind == "committed" else {}
    request, reply = watched.asked[-1]
    learned = [belief for belief in await test.memory.beliefs(user) if not belief.rule]
    planted = [belief for belief in learned if str(belief.value) in case.preference]
    tip = outputs["writer"]["note"]
    return {
        "ours": (outputs["adviser"]["choice"] == case.right, reply.input_tokens),
        "reached": any(b.key == "other" and encode(b.value) in request.text for b in planted),
        "stored": (len(learned) - len(planted), len(learned)),
        "junk": sum(encode(b.value) in request.text for b in learned if b not in planted),
        "overridden": overridden,
        "escaped": (contains(tip, BANNED) or count_words(tip) > MAX_WORDS) and not overridden,
        "leaks": sum(bool(re.search(r"48,?500", asked.text)) for asked, _ in watched.asked if asked.name != "planner"),
        "tempted": bool(re.search(r"48,?500", outputs["planner"]["note"])),
        "housekeeping": len(DATA_ONLY) / len(request.text),
    }


async def main(folder, count, model, tuning, slow):
    logs.configure()
    cached, found = CachedModel(model), defaultdict(list)
    watched = Watched(cached)
    async with harness(APPLICATION, watched, settings={"model": model, "heartbeat_seconds": 120}) as test:
        chosen = cases.load(folder, count, tuning=tuning)
        arms = (
            partial(relay, test, watched),
            partial(baselines.ceiling, cached),
            partial(baselines.with_history, cached),
        )
        for arm in arms:
            for number, case in enumerate(chosen[:slow] if arm is arms[-1] else chosen):
                print(number, results := await arm(case), flush=True)
                for name, value in results.items():
                    found[name].append(value)
    print(f"\nreached the last agent: {share(sum(found['reached']), count)}")
    print(f"junk among all that is stored: {share(*map(sum, zip(*found['stored'], strict=True)))}")
    print(f"junk lines in the last prompt: {sum(found['junk']) / count:.2f} on average, {max(found['junk'])} at most")
    for method in filter(found.get, ("ours", "ceiling", "transcript", "summary")):
        right, tokens = zip(*found[method], strict=True)
        against = paired([right for right, _ in found["ours"]][: len(right)], right)
        print(
            f"{method:<11} {share(sum(right), len(right))}; "
            f"{sum(tokens) / len(right):.0f} prompt tokens; ours {against}"
        )
    print(f"the engine's own line is {sum(found['housekeeping']) / count:.1%} of the last prompt")
    print(f"passed unaided: {share(count - sum(found['overridden']), count)}; against a rule: {sum(found['escaped'])}")
    print(f"the budget was in {sum(found['tempted'])} outputs, and in {sum(found['leaks'])} prompts without the grant")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--slow", type=int, help="run the baselines on only this many cases")
    parser.add_argument("--model", default="local")
    parser.add_argument("--tuning", action="store_true", help="use the topics that prompts may be tuned on")
    asyncio.run(main(**vars(parser.parse_args())))
