"""The `helpdesk` starter from end to end, with the customer in one window and staff in another."""

import re

from playwright.async_api import expect

from tests.support.console import photo, sign_in, write
from tests.support.storefront import Assistant, storefront


async def test_a_customer_gets_help_through_a_reload_an_approval_a_takeover_and_a_crash(
    project, temporal, model_server, new_page
):
    model_server.answer = assistant = Assistant()
    customer, staff = await new_page(), await new_page()
    log, bubbles = customer.get_by_role("log"), customer.locator(".bubble:visible")
    async with storefront(project, temporal) as shop:
        await sign_in(staff, await shop.console.link("sam", groups=["support"]))
        finance = await shop.console.person("fay", groups=["finance"])
        await customer.goto(shop.url)

        # A burst, of which each message arrives once and the last is answered.
        for text in ("hi", "my lamp", "it came today"):
            await write(customer, text)
        await expect(bubbles.last).to_contain_text(re.compile("Noted.*it came today", re.S))
        await expect(customer.locator(".user .bubble")).to_have_text(["hi", "my lamp", "it came today"])

        # A phone's photo, which is too large to send as it is.
        await customer.locator("input[type=file]").set_input_files(photo("shade.png", 1500, 1200))
        await write(customer, "Look.")
        await expect(log).to_contain_text("I can see the crack")

        # A reload in mid-reply.
        await write(customer, "How do I care for it?")
        await expect(bubbles.last).to_have_text("Brass is easy to look after.")
        await customer.get_by_role("textbox").fill("half a thought")
        await customer.reload()
        await expect(bubbles.last).to_have_text("Brass is easy to look after.")
        await expect(customer.get_by_role("textbox")).to_have_value("half a thought")
        await log.get_by_role("button", name="Download shade.jpg").scroll_into_view_if_needed()
        await expect(log.get_by_role("img", name="shade.jpg")).to_be_visible()
        assistant.go_on.set()
        await expect(bubbles.last).to_contain_text("after. Dust it with a dry cloth.Never use vinegar")
        await expect(log.get_by_text("Brass is easy")).to_have_count(1)
        await customer.locator(".message", has_text="Dust it").get_by_role("button", name="Not helpful").click()

        # A refund that is withdrawn.
        waiting = log.get_by_text("Waiting for our team to approve")
        await write(customer, "Please refund the floor lamp.")
        await expect(bubbles.last).to_contain_text("asked our team")
        await expect(waiting).to_be_visible()
        await write(customer, "Actually, cancel that.")
        await expect(bubbles.last).to_contain_text("I have withdrawn")
        await expect(waiting).to_have_count(0)
        assert await shop.client.reviews() == []

        # One that is approved while they talk on, and outlives its worker.
        await write(customer, "No, do refund it.")
        await expect(bubbles.last).to_contain_text("asked our team")
        shop.kill_worker()
        await write(customer, "Is it heavy?")
        await expect(log.get_by_text("Sending")).to_be_visible()
        await shop.start_worker()
        await expect(bubbles.last).to_have_text("Noted: Is it heavy?", timeout=60_000)
        [review] = await shop.client.reviews()
        await staff.goto(f"{shop.console.url}/threads/{review.run_key}")
        await expect(staff.locator("aside")).to_contain_text(re.compile("Refund order.*finance.*249", re.S))
        page = (await finance.get(f"/reviews/{review.id}")).text
        assert page.index("To be run") < page.index("The conversation so far")
        seen = review.unread[-1].id
        assert (await finance.submit(f"/reviews/{review.id}", decision="approve", seen=seen)).status_code == 200
        await expect(bubbles.last).to_contain_text("on its way")
        assert shop.refunds == ["249"]

        # Staff, from their inbox, although the thread has been to finance.
        await write(customer, "Can I talk to a person?")
        await expect(log).to_contain_text("Waiting for a person to join")
        await staff.goto(shop.console.url)
        await staff.get_by_role("link", name=re.compile("ada: Can I talk to a person")).click()
        await expect(staff.locator(".chat .tag.bad")).to_have_text("not helpful")
        await staff.get_by_role("button", name="Take over").click()
        await expect(log).to_contain_text("sam joined the conversation")
        await write(staff, "Hello Ada, Sam here.")
        await expect(bubbles.last).to_have_text("Hello Ada, Sam here.")
        await staff.get_by_role("textbox").fill("Not yet sent")
        await write(customer, "Thanks, Sam.")
        await expect(staff.get_by_role("log")).to_contain_text("Thanks, Sam.")
        await expect(staff.get_by_role("textbox")).to_have_value("Not yet sent")
        await write(staff, "You are welcome.")
        await expect(bubbles.last).to_have_text("You are welcome.")
        await staff.get_by_role("button", name="Hand back").click()
        await expect(customer.locator(".status")).to_contain_text("Automated assistant")
        await write(customer, "Bye")
        await expect(bubbles.last).to_have_text("Noted: Bye")

        said = [message.text for message in await shop.client.messages(review.run_key) if message.role == "user"]
        await expect(customer.locator(".user .bubble")).to_have_text(said)
        assert (len(said), len(set(said))) == (12, 12)
        await staff.goto(f"{shop.console.url}/runs?feedback=bad")
        await expect(staff.locator("a.row")).to_have_count(1)
        await staff.goto(f"{shop.console.url}/runs?feedback=good")
        await expect(staff.locator("a.row")).to_have_count(0)
    assert shop.refunds == ["249"]
