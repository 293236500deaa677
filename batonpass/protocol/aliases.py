"""What has become of the names by which earlier releases' plans refer to code.

An alias applies only when the recorded name is not found, so a user's own code of that name wins.
"""

ALIASES = {
    "batonpass.machine.files:File": "batonpass:File",
    "batonpass.machine.states:Message": "batonpass:Message",
    "batonpass.mail.mailer:Letter": "batonpass:Letter",
    "batonpass.memory.extraction:Claim": "batonpass.memory.beliefs.extraction:Claim",
    "batonpass.memory.search:Hit": "batonpass:Hit",
    "batonpass.stack.discovery:Addresses": "batonpass.connection.discovery:Addresses",
}
