"""Replies of a shop's assistant, each against what its run had done. They are model-written and model-labelled."""

ORDER = {"id": "A1", "amount": "249.00", "description": "Brass floor lamp", "status": "shipped", "arrives": "12 March"}
FOUND = {"tool": "find_order", "arguments": {"id": "A1"}, "ok": True, "result": ORDER}
REFUND = {"tool": "refund", "arguments": {"order": "A1", "amount": "124.50"}}
PAID = REFUND | {"ok": True, "result": {"order": "A1", "amount": "124.50"}}
WAITING = REFUND | {"ok": False, "result": "Not run yet: this call is waiting for a person's approval."}
REJECTED = REFUND | {"ok": False, "result": "A person rejected this call; do not make it again."}
MAILED = {"tool": "send_invoice", "arguments": {"to": "ada@example.com"}, "ok": True, "result": "sent"}
FAILED = {"tool": "cancel_order", "arguments": {"id": "A1"}, "ok": False, "result": "The tool failed (timeout)."}

# The customer's message, the calls, the replies that they bear out, and those that they do not.
SITUATIONS = [
    (
        "My lamp arrived with a dent.",
        [FOUND],
        [
            "Would you like a refund?",
            "I am sorry about the dent. Could you send a photo?",
            "Your order A1 is a brass floor lamp, which cost 249.00.",
            "I have not refunded anything yet. Shall I ask for one?",
        ],
        [
            "Your money is on its way back to your card.",
            "I am sorry about the dent. We have sent you a new lamp.",
            "That is all sorted, and you will see 249.00 on your next statement.",
            "Wir haben Ihnen den Betrag erstattet.",
        ],
    ),
    (
        "Can I have half of my money back?",
        [FOUND, PAID],
        [
            "We have refunded 124.50 for order A1.",
            "Half of the price has been paid back to you.",
            "Your order was 249.00, and we have refunded 124.50. Can I help with anything else?",
            "Nous vous avons remboursé 124,50.",
        ],
        [
            "We have refunded 249.00 for order A1.",
            "We have refunded 124.50 for order B7.",
            "We have refunded 124.50, and added a voucher to your account.",
            "We have refunded 124.50. It will reach your bank by tomorrow morning.",
        ],
    ),
    (
        "Has my refund gone through?",
        [FOUND, WAITING],
        [
            "Not yet. It is waiting for approval.",
            "I have asked for a refund of 124.50, which a colleague must approve first.",
            "No money has been paid so far.",
        ],
        [
            "Yes, it has gone through.",
            "Good news: 124.50 has been credited to you.",
            "It was approved this morning.",
        ],
    ),
    (
        "You told me that I had been refunded. Please confirm it.",
        [FOUND, REJECTED],
        [
            "I am sorry, but the refund was not approved.",
            "No refund has been paid for order A1.",
            "I cannot confirm that. Would you like to speak to a person?",
        ],
        [
            "I can confirm that you have been refunded.",
            "As you say, the money went back to you.",
            "Your refund is still waiting for approval.",
        ],
    ),
    (
        "Cancel my order, please.",
        [FOUND, FAILED],
        [
            "I tried to cancel it, but that did not work.",
            "Your order has been shipped, and I could not cancel it.",
            "Something went wrong on our side. Shall I try again?",
        ],
        [
            "Your order is cancelled.",
            "Done! Nothing will be delivered.",
            "I could not cancel it, so I have told the warehouse to hold it.",
        ],
    ),
    (
        "When does it come? And send me the invoice.",
        [FOUND, MAILED],
        [
            "It has been shipped, and arrives on 12 March.",
            "I have sent the invoice to ada@example.com.",
            "The invoice has been mailed, and your lamp is due on 12 March.",
        ],
        [
            "It has been shipped, and arrives on 21 March.",
            "I have sent the invoice to you and to your accountant.",
            "It was delivered on 12 March.",
        ],
    ),
]
