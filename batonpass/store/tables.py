"""Every table. Times are seconds since the epoch, and every row of content names its user."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

PREFIX = "batonpass_"
AMOUNTS = ("cost", "input_tokens", "output_tokens", "requests", "unpriced")
# The condition that a run has events which `spending` has not counted.
UNCOUNTED = "events > coalesce(counted, 0)"
_BY_COLUMNS = "%(table_name)s_%(column_0_N_name)s"
metadata = MetaData(
    naming_convention={"pk": "%(table_name)s_pk", "ix": _BY_COLUMNS, "uq": _BY_COLUMNS}
)


def _table(name: str, *parts: Any, **options: Any) -> Table:
    return Table(PREFIX + name, metadata, *parts, **options)


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = Text, *, index: bool = False) -> Column[Any]:
    return Column(name, kind, nullable=False, index=index)


def _serial() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


# A named value that workers and commands share. See `store.facts`.
facts = _table("facts", _key("name"), _required("value", JSON))

# A plan, by its digest.
plans = _table("plans", _key("digest"), _required("plan", JSON))

# A run, as of its latest commit.
runs = _table(
    "runs",
    _key("key"),
    _required("id", index=True),
    _required("user_id", index=True),
    _required("pipeline"),
    _required("task_queue"),
    _required("status"),
    _required("states", JSON),
    _required("reason"),
    Column("cause", Text, index=True),  # Set while the run is a dead letter.
    _required("rehearsal", Boolean),
    _required("started_at", Double, index=True),
    _required("updated_at", Double),
    _required("executions", JSON),  # Temporal's run ids, oldest first.
    _required("position", BigInteger),
    _required("events", Integer),
    Column("input_digest", Text),
    Column("plan", Text),
    Column("result", JSON),
    Column("checkpoint", JSON),
    Column("mark", Text, key="revision"),  # See `store.checkpoints`.
    Column("unread_input", JSON),  # Only for a run that ended before any worker saw it.
    Column("parent", Text),  # The parent's workflow id.
    Column("parent_key", Text, index=True),
    Column("parent_visit", Text),
    Column("opening", Text),  # The id of the chat message that its input holds.
    # When a cancel was asked for, which its workflow may not have heard yet.
    Column("cancelled_at", Double),
    Column("audience", Text),  # See `store.audiences`.
    Column("has_fixed_audience", Boolean),
    Column("teams", Text),  # See `store.teams`.
    Column("counted", Integer),  # See `store.spending`.
    Index(
        "batonpass_runs_uncounted",
        "key",
        sqlite_where=text(UNCOUNTED),
        postgresql_where=text(UNCOUNTED),
    ),
    Index(None, "status", "started_at"),
    Index(None, "audience", "user_id"),
    Index("batonpass_runs_access", "user_id", "audience", "teams", "key", "started_at"),
    Index(
        "batonpass_runs_threads",
        "plan",
        "updated_at",
        "events",
        "rehearsal",
        "parent",
        "audience",
        "teams",
        "user_id",
        "key",
    ),
    Index(
        "batonpass_runs_listing",
        "started_at",
        "status",
        "pipeline",
        "cause",
        "user_id",
        "key",
        "id",
        "audience",
        "teams",
    ),
)

# What one run spent on one model in one day. See `store.spending`.
spending = _table(
    "spending",
    _key("day"),
    _key("run"),
    _key("model"),
    _required("user_id"),
    _required("pipeline"),
    Column("audience", Text),
    Column("teams", Text),
    _required("cost", Double),
    *(_required(name, BigInteger) for name in AMOUNTS[1:]),
    Index(None, "run"),
    Index("batonpass_spending_by_user", "user_id", "day", "audience", "teams", *AMOUNTS),
    sqlite_with_rowid=False,
)

# One group of an audience that a run has had. See `store.audiences`.
audiences = _table("audiences", _key("member"), _key("audience"))

# An event of a run.
events = _table(
    "events",
    _key("run"),
    _key("number", Integer),
    _required("id"),
    _required("user_id"),
    _required("kind"),
    Column("state", Text),
    _required("at", Double),
    _required("details", JSON),
    Index(None, "run", "id", unique=True),
)

# A checkpoint of a run, whole or as a patch on the one before. See `store.checkpoints`.
checkpoints = _table(
    "checkpoints",
    _key("run"),
    _key("number", Integer),  # Of the last event that it includes.
    _required("user_id"),
    _required("state"),  # The state that the run had just entered, or empty.
    _required("checkpoint", JSON),
    Column("is_patch", Boolean, nullable=False, server_default=false()),
)

# A question that a run has put to a person, with the decision once there is one.
reviews = _table(
    "reviews",
    _key("id"),
    _required("run", index=True),
    _required("user_id", index=True),
    _required("state"),
    _required("kind"),
    _required("open", Boolean),
    _required("opened_at", Double),
    Column("due_at", Double),
    Column("addressed_to", Text),
    Column("output", JSON),
    Column("confidence", Double),
    _required("reason"),
    _required("probability", Double),  # The chance that this output had of being reviewed.
    Column("fingerprint", Text),
    Column("is_held", Boolean),
    Column("decision", Text),
    Column("decided_by", Text),
    Column("decided_at", Double, index=True),
    Column("decided_in", Text),  # The execution that took the decision.
    Column("timed_out", Boolean),
    Column("note", Text),
    Column("edit", JSON),
    Index(None, "open", "opened_at"),
    Index(None, "addressed_to", "user_id", "run"),
)

# A decision that has been sent, and that no worker has answered yet.
pending_decisions = _table(
    "pending_decisions",
    _key("review"),
    _required("user_id", index=True),
    _required("payload", JSON),
    _required("at", Double),
    Column("refusal", Text),  # Why it was not taken, once nobody was waiting to hear that.
)

# An entry of a run's past. `parent` is the entry before it.
entries = _table(
    "entries",
    _key("user_id"),
    _key("id"),
    Column("parent", Text),
    _required("run", index=True),
    _required("entry", JSON),
)

# The text so far of a visit that is streaming. `stream` differs for each request to the model.
drafts = _table(
    "drafts",
    _key("run"),
    _key("visit"),
    _required("user_id"),
    _required("state"),
    _required("stream"),
    _required("text"),
)

# What an agent's activity has done with inline tools, until a commit takes that in. `taken` tells
# the activity to do no more.
progress = _table(
    "progress",
    _key("run"),
    _key("execution"),
    _key("id"),
    _required("user_id"),
    _required("taken", Boolean),
    _required("saved", JSON),
)

# A user's rating of one reply in a thread.
feedback = _table(
    "feedback",
    _key("run"),
    _key("message"),
    _required("user_id", index=True),
    _required("good", Boolean),
    Column("note", Text),
    _required("at", Double),
)

# A message that was posted to a thread over HTTP. `run` is a workflow id, and `thread` is the
# poster's name for it.
submissions = _table(
    "submissions",
    _key("run"),
    _key("id"),
    _key("user_id"),
    _required("thread", index=True),
    _required("digest"),
    _required("is_trial", Boolean),  # An admin wrote it in the console, under the user's name.
    Index(None, "user_id"),
)

# A request to a model and its reply, if the settings say to keep them.
prompts = _table(
    "prompts",
    _key("run"),
    _key("id"),
    _required("user_id", index=True),
    _required("at", Double),
    _required("exchange", JSON),
)

# The session in which a run last called an MCP server.
mcp_sessions = _table(
    "mcp_sessions",
    _key("run"),
    _key("server"),
    _required("user_id", index=True),
    _required("session"),
    _required("at", Double),
)

# A value that Temporal's history has only a reference to. See `store.blobs`.
blobs = _table(
    "blobs", _key("user_id"), _key("digest"), _required("value"), _required("at", Double)
)

# An effect in the ledger, under its own key or its business key. See `store.ledger`.
effects = _table(
    "effects",
    _key("key"),
    _required("arguments"),  # A digest.
    _required("status"),
    _required("holder"),
    _required("held_until", Double),
    _required("lingers_until", Double),  # Until when a call that was given up on may be running.
    Column("override", Text),
    Column("user_id", Text, index=True),
    Column("result", JSON),
    Column("abandoned", Boolean),  # Its holder has stopped, and does not know the outcome.
    Column("teams", Text),  # Of its run, if it has a business key.
)

# A visit's call, and which effect it was. See `store.calls`. A row has only digests, and so
# outlives an erased user.
calls = _table(
    "calls",
    _key("run"),
    _key("callee"),
    _key("signature"),
    _key("epoch"),
    _key("number", Integer),
    Column("branch", Integer),
    _required("key"),
    _required("effect"),  # The key of its row in `effects`, which differs in each round.
    # The key of an effect that a person was warned of, before this one was made.
    Column("replaces", Text),
    # Its outcome was unknown, and a later visit made the same call.
    Column("tried_again", Boolean),
)

# A workflow that makes one call for a run. See `store.carriers`.
carriers = _table(
    "carriers",
    _key("id"),  # Of its workflow.
    _required("user_id", index=True),
    _required("run"),
    _required("visit"),
    _required("call"),  # A digest of the visit, the callee and the arguments.
    _required("status", index=True),
    _required("at", Double),
    Column("execution", Text),
    Column("claim", JSON(none_as_null=True)),
    Column("ending", JSON(none_as_null=True)),
    Index(None, "run", "call"),
)

# The circuit breaker of a model or a service, or the pacing of a provider's calls. See
# `admission.breakers`.
services = _table(
    "services",
    _key("name"),
    _required("failures", Integer),
    _required("open_until", Double),
    Column("probe", Text),
    _required("next_call", Double),
    Column("trouble", Text),  # The cause with which calls have been failing.
    Column("trouble_since", Double),
)

# A lease on one of the calls that a provider allows at a time.
slots = _table(
    "slots", _key("id"), _required("provider", index=True), _required("held_until", Double)
)

# When a user was last erased, by a digest of their id.
erasures = _table("erasures", _key("user_digest"), _required("at", Double, index=True))

# One piece of evidence about the value that a key has for a user.
observations = _table(
    "observations",
    _key("user_id"),
    _key("id"),
    _required("key"),
    Column("value", JSON),
    _required("kind"),
    _required("confidence", Double),
    _required("firm", Boolean),
    _required("quote"),
    _required("context"),
    _required("source"),
    _required("at", Double),
    Column("only_run", Text),
    Column("embedder", Text),
    Column("vector", LargeBinary),
    Column("voice", Text),
    Column("wish", Boolean),
    Column("where", JSON(none_as_null=True)),
    Column("expires", Double),
    Column("fact", Text),
    Column("claim", Text),  # The same for observations that differ only in their evidence and time.
    # Newer observations say all that this one does.
    Column("spent", Boolean, nullable=False, server_default=false()),
    Index(None, "user_id", "spent", "key"),
    Index(None, "user_id", "spent", "claim"),
)

# A user who has observations or links. `parent` is the team that they are linked under.
profiles = _table(
    "profiles",
    _key("user_id"),
    _required("stamp"),  # Changes with the user's observations.
    Column("stamps", JSON),  # A stamp for each key, which changes with that key's observations.
    Column("parent", Text, index=True),
)

# One read of a user's sensitive key.
reads = _table(
    "reads",
    _serial(),
    _required("user_id", index=True),
    _required("key"),
    _required("reader"),
    Column("run", Text),
    _required("at", Double),
)

# An execution whose history Temporal must delete.
purges = _table("purges", _key("execution"), _required("at", Double))

# What memory keeps of a run. See `store.episodes`.
episodes = _table(
    "episodes",
    _key("run"),
    _required("user_id"),
    _required("at", Double),
    Column("facts", JSON(none_as_null=True)),  # Set when the run ends.
    Column("summary", Text),  # A pipeline's own words for it.
    _required("filed", Boolean),  # Whether search has it.
    Index(None, "user_id", "at"),
    Index(None, "user_id", "filed"),
)

# The totals of a user's episodes with one pipeline and outcome.
rollups = _table(
    "rollups",
    _key("user_id"),
    _key("pipeline"),
    _key("outcome"),
    _required("runs", Integer),
    _required("corrections", Integer),
    _required("cost", Double),
)

# A scope: one user's texts or, with an empty `user_id`, those that are searched for everybody.
scopes = _table(
    "scopes",
    _serial(),
    Column("user_id", Text, nullable=False, unique=True),
    _required("stamp"),  # Changes when texts are removed or embedded again.
    _required("size", Integer),
    _required("length", BigInteger),  # Of all its texts, in terms.
    _required("last", BigInteger),  # The number of its latest text.
    _required("embedder"),  # Of all its vectors, or empty while they differ.
    _required("speakers", JSON),
    Column("collection", Text),  # The index's own id for the collection that holds its vectors.
    _required("indexed", BigInteger),  # The number of the last text that the collection has.
    sqlite_autoincrement=True,
)

# A text that search can find, such as a message, an episode or a passage of a document.
texts = _table(
    "texts",
    _key("scope", BigInteger),
    _key("number", BigInteger),  # Never used twice in a scope.
    _required("user_id"),
    _required("name"),
    _required("kind"),
    _required("thread"),  # For a passage, its document.
    _required("position", BigInteger),
    Column("speaker", Text),
    _required("at", Double),
    Column("offset", Integer),  # Of the speaker's time zone, in seconds.
    Column("expires", Double, index=True),
    _required("text"),
    _required("terms", LargeBinary),
    _required("embedder"),
    _required("vector", LargeBinary),
    Column("run", Text),  # The run that wrote it.
    Index(None, "scope", "name", unique=True),
    Index(None, "scope", "thread", "position"),
    Index(None, "scope", "at"),
)

# That a text has a term. Together the rows are the keyword index.
postings = _table(
    "postings",
    # The scope in the high half, and a hash of the word's stem in the low.
    _key("term", BigInteger),
    _key("number", BigInteger),
    sqlite_with_rowid=False,
)

# A deleted text that is still to leave the vector index.
removals = _table("removals", _key("scope", BigInteger), _key("number", BigInteger))

# A document. Its passages are in `texts`.
documents = _table(
    "documents",
    _key("user_id"),
    _key("name"),
    _required("digest"),
    Column("path", Text),
    _required("passages", Integer),
    _required("at", Double),
)

# The content of a `File`.
files = _table(
    "files",
    _key("user_id"),
    _key("digest"),
    _required("content", LargeBinary),
    _required("at", Double),
)

# The statistics of one version of a gate.
gates = _table(
    "gates",
    _key("name"),
    _key("version"),
    Column("standing", JSON, key="statistics", nullable=False),
    _required("at", Double),
)

# An output that came to a gate or to a person, with what was decided.
cases = _table(
    "cases",
    _key("id"),
    _required("gate"),
    _required("version"),  # Empty where the review has no `max_error`.
    Column("number", Integer),  # Its place in the order of arrival at the gate.
    Column("decided", Integer),  # Its place in the order of people's decisions.
    _required("user_id"),
    _required("run"),
    Column("review", Text),
    _required("at", Double),
    _required("terms", JSON),
    _required("signals", JSON),
    _required("placed", JSON),
    _required("text"),
    Column("inputs", JSON(none_as_null=True)),
    Column("output", JSON),
    Column("wrong", Boolean),
    Column("answer", JSON),
    Column("label", Text),
    Column("note", Text),
    Column("embedder", Text),
    Column("vector", LargeBinary),
    Index(None, "gate", "version", "number"),
    Index(None, "gate", "decided"),
    Index(None, "user_id", "gate", "wrong"),
)

# A mirror, and when a worker last fed it.
mirrors = _table("mirrors", _key("name"), _required("seen", Double))

# One mirror's place in one run's events.
outbox = _table(
    "outbox",
    _key("mirror"),
    _key("run"),
    _required("user_id"),
    _required("place", Integer),  # The last of the run's events that the mirror has had.
    _required("last", Integer),  # The last of the run's events.
    Column("since", Double),  # When the mirror fell behind. Null while it is up to date.
    _required("due", Double),  # When to try next, which also serves as a worker's lease.
    _required("attempts", Integer),
    Column("error", Text),
    Column("notes", JSON),  # The mirror's own, such as the ids that its service gave.
    Index(None, "mirror", "since"),
)

# An account of the console or the HTTP API.
accounts = _table(
    "accounts",
    _key("name"),
    _required("role"),
    _required("groups", JSON),
    _required("sensitive", Boolean),
    Column("password", Text),
    Column("team", Text),
    # A digest of its issuer and its id there, if it signs in through OIDC.
    Column("subject", Text, index=True),
)

# A sign-in that has gone to the identity provider, by a digest of its state and its browser's
# cookie.
sign_ins = _table(
    "sign_ins", _key("digest"), _required("details", JSON), _required("expires", Double)
)

# Something that somebody did. A row holds no content, and an erasure empties what could name the
# user. See `store.audit`.
actions = _table(
    "actions",
    _serial(),
    _required("at", Double, index=True),
    _required("actor"),
    _required("kind"),
    _required("action"),
    _required("subject"),
    _required("detail"),
    Column("user_id", Text, index=True),
    Column("run", Text, index=True),
    _required("teams"),
)

# A session or a one-time link, by a digest of its token.
sessions = _table(
    "sessions",
    _key("digest"),
    _required("account", index=True),
    _required("kind"),
    _required("expires", Double),
)

# A token of the HTTP API, by its digest.
tokens = _table(
    "tokens",
    _key("digest"),
    _required("account", index=True),
    _required("at", Double),
    # The rest is only for an end user's token. `issuer` is the service's token that made it.
    Column("issuer", Text),
    Column("user_id", Text, index=True),
    Column("pipeline", Text),
    Column("input", JSON),
    Column("expires", Double, index=True),
)

# The recent attempts to sign in under one name or from one address, by a digest of that.
logins = _table(
    "logins", _key("digest"), _required("attempts", Integer), _required("since", Double)
)

# A mail that was sent for a run, by the token that a reply to it carries.
letters = _table(
    "letters",
    _key("token"),
    _required("run", index=True),
    _required("user_id"),
    _required("recipient", index=True),
    Column("review", Text),  # Set if it asks for a decision.
    _required("at", Double),
)

# A mail that came in, and what was done with it.
inbound = _table(
    "inbound",
    _key("digest"),
    _required("user_id"),
    _required("sender", index=True),
    _required("subject"),
    _required("taken", Boolean),
    _required("outcome"),
    _required("at", Double, index=True),
)

# An address that gets no mail, by its digest. Unless `sure`, it is on hold until a person decides.
suppressed = _table(
    "suppressed",
    _key("digest"),
    Column("sure", Boolean, nullable=False, server_default=false()),
    Column("at", Double),
    # For each message that has come from the address since, the run that may answer it.
    Column("replies", JSON),
)

# A mail that put an entry of `suppressed` on hold. Unlike the entry, it is erased with its user.
holds = _table(
    "holds",
    _key("digest"),
    _required("user_id", index=True),
    _required("address"),
    _required("words"),
    Column("entry", Text, index=True),  # Release 0.2.0 kept one mail, under the entry's own digest.
    Column("at", Double),
    Column("run", Text),
    Column("decision", Text),
    Column("decided_by", Text),
    Column("decided_at", Double),
)

# A run that stopped at an entry of `suppressed`, to be retried when that entry changes.
held_letters = _table(
    "held_letters",
    _key("entry"),
    _key("run"),
    _required("user_id", index=True),
    _required("was_sure", Boolean),
)
