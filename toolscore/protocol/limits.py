"""The limits on what one peer may cost. The manual's page on limits states each of them."""

MIB = 1024 * 1024

REQUEST_BYTES = 32 * MIB
RESULT_BYTES = 64 * MIB
NESTING_DEPTH = 100
BATCH_MESSAGES = 100
HEAD_BYTES = 256 * 1024
CLIENT_DESCRIPTION_BYTES = 256 * 1024  # which a session keeps, as it does each URI that it subscribes to
SUBSCRIBED_URI_LENGTH = 8 * 1024
CONNECTIONS = 4096
PIPELINED_REQUESTS = 1024  # sent on one connection without waiting for the answers

# Budgets of memory, for each agent and for all of them together.
HUGE_BYTES = 4 * MIB  # a larger message is handled in steps, with other calls between them
SMALL_BYTES = 256 * 1024  # a request or a write up to this size needs no accounting of its own
AGENT_REQUEST_BYTES = 256 * MIB  # of requests that are arriving or running
ALL_REQUEST_BYTES = 1024 * MIB
AGENT_UNREAD_BYTES = 128 * MIB  # of answers that wait for clients which have stopped reading
ALL_UNREAD_BYTES = 512 * MIB
ALL_RESUMABLE_BYTES = 256 * MIB  # of answers that are kept for clients which may resume their streams

# For each agent, so that one cannot use up another's share.
CALLS_IN_FLIGHT = 1024
SUSPENDED_CALLS = 256
SESSIONS = 1024
STREAMS = 1024
TASKS = 256

SUBSCRIPTIONS = 256  # for each session or listen stream
BACKLOG_BYTES = 8 * MIB  # notifications waiting for a client that does not read
REPLAY_BYTES = 1 * MIB  # of a request's notifications, kept for a client that resumes its stream

HEAD_SECONDS = 30.0  # for a new connection to send its first request's head
IDLE_SECONDS = 75.0  # likewise for each later one: longer than clients' own, so that they close first
STALL_SECONDS = 60.0  # without a byte of a request's body arriving, or of an answer being read
WEBSOCKET_STALL_SECONDS = 600.0  # likewise for `tasks serve`, whose training loops may pause for minutes
SESSION_IDLE_SECONDS = 3600.0
REPLAY_SECONDS = 300.0
TASK_SECONDS = 86400.0
QUESTION_SECONDS = 600.0
QUESTION_ROUNDS = 16
PROGRESS_EXTENSION = 10  # progress keeps a call alive for this many times its timeout
