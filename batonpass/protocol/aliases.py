"""What has become of the names by which earlier releases' plans refer to code.

An alias applies only when the recorded name is not found, so a user's own code of that name wins.
"""

_EXTRACTED_PREFERENCE = "batonpass.memory.beliefs.extraction:ExtractedPreference"

ALIASES = {
    "batonpass.connection.discovery:Addresses": "batonpass.stack.discovery:Addresses",
    "batonpass.connectors.instantly:Instantly": "batonpass:Instantly",
    "batonpass.machine.files:File": "batonpass:File",
    "batonpass.machine.states:Message": "batonpass:Message",
    "batonpass.mail.mailer:Letter": "batonpass:Letter",
    "batonpass.mail.reading:Mail": "batonpass:Mail",
    "batonpass.memory.beliefs.extraction:Claim": _EXTRACTED_PREFERENCE,
    "batonpass.memory.extraction:Claim": _EXTRACTED_PREFERENCE,
    "batonpass.memory.search:Hit": "batonpass:Hit",
    "workflows.leads:Research": "workflows.leads:CompanyProfile",
    "workflows.outreach:bounced": "workflows.outreach:unreachable",
}
