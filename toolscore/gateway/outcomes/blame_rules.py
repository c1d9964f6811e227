"""The rules by which `blame` decides whose fault a failure is, in the order in which it tries them.

All but the first are matched against the message in lower case, with a space for each "_", and `<arg>` for each value
that the caller sent.
"""

from toolscore.gateway.outcomes.phrases import Phrases, words
from toolscore.store.record import Outcome

# How the official SDKs, FastMCP and our own host refuse arguments that break the schema.
SCHEMA_REFUSAL = Phrases(r"""
    MCP error -32602, Input validation error, Invalid arguments for\s
    (Error executing tool \S+: )?\d+ validation errors? for (\S+Arguments|call\[)
""")

# A tool with one of these arguments runs the caller's code, so a crash is the code's and not the tool's.
CODE_ARGUMENTS = words("command cmd script expression code sql")
SQL = Phrases(r"(select|insert|update|delete|create|alter|drop|with)\s")  # so does a `query` that starts like this
CODE_FAILED = Phrases(r"""
    (exit(ed with)?|return) ?(code|status), command failed, non-zero, command not found, traceback \(
""")

# APIs report these with any status, even 400 or 404.
ACCOUNT_PROBLEM = Phrases(r"""
    (invalid|missing|expired|incorrect|bad|no|wrong|revoked) (\w+ )?(api.?key|credentials|auth\b)
    (invalid|missing|expired|revoked) (access |api |auth\w* |bearer )?token\b(?! ['"<]), invalid (grant|client)
    (api.?key|(access|api|auth) token|credentials)\b...(invalid|not valid|expired|revoked|required|missing|not set)
    token (is |has )?(expired|revoked), authenticat\w+ ?(failed|error|exception|required), invalid username
    not (authenticated|authed|logged in|configured), environment variable, wrongpass, noauth
    rate.?limit, quota...(exceed|exhaust|reached), exceed...quota, too many requests, throttl
    insufficient (credit|quota|scope), out of credits, credit balance, 限流, 配额, 认证失败
""")

# The first HTTP status in the message decides. These are the caller's, and the others are the tool's.
CALLERS_STATUSES = frozenset({400, 404, 406, 409, 410, 411, 412, 413, 414, 415, 416, 422, 428})
HTTP_STATUS = Phrases(r"""
    (http(/[\d.]+)?|status|(status)?code|[a-z]*error|returned|responded with|response|failed)\W{1,5}[45]\d\d(?!\w|\.\d)
    (?<![\d.:])[45]\d\d\W{1,3}(client error|bad\s|unauth|forbidden|not found|conflict|unprocess|too many)
    (?<![\d.:])5\d\d\W{1,3}(server error|internal|service unavail|gateway), ([a-z]*(error|exception)|\s)\([45]\d\d[),]
""")

# The tool rightly refuses, in words that might otherwise suggest a broken back end.
REFUSAL = Phrases(r"""
    outside ...(allowed|director|folder|root|workspace|repositor|sandbox|project|vault), traversal
    not (with)?in ...(allowed|allow ?list|whitelist), robots\.txt, private (ip|addr)
    read.?only (mode|transaction|database|quer|access|connection), syntax error, (parser|binder) error, constraint
    no such (table|column), (column|relation|table|function) \S+ does not exist
    (call|use|run|connect|open|create|load|start|select)\b... first\b
""")
BROKEN_BACK_END = Phrases(r"""
    e(conn\w+|timedout|notfound|hostunreach|netunreach|ai again|pipe|nospc|acces|mfile|rofs|proto)\b
    connect(ion)? ?(was |is )?(refused|reset|error|fail|closed|lost|abort|terminated|issue|attempts|to\s)
    (failed to|unable to|could not|cannot|can't|couldn't|error( \d+)?) (connect|reach|establish|communicat)
    timed.?out, [a-z]*timeout(error|exception), timeout (of|after|exceeded|error|expired), deadline exceeded
    (request|read|connect|connection|gateway|statement) ?timeout, fetch failed, network ?error, unreachable
    socket hang, broken pipe, max retries, getaddrinfo, name resolution, service not known, no such host
    ssl, certificate (verify|has), server (error|closed|disconnected|has gone), not (running|responding|installed)
    unavailable, bad gateway, overloaded, try again later, maintenance, is down\b
    unauthori[sz]ed, forbidden, permission denied, access denied for, not authorized, insufficient permission
    database is locked, unable to open database, not a (valid \w+ )?database, disk i/o, image is malformed, corrupt
    deadlock, [a-z]*\.lock\b, index file
    (database|role) \S+ does not exist, unknown database, could not set lock
    no space left, disk (is )?full, out of memory, read-only file system, too many (open|connections|clients)
    suspended, billing, payment required
    spawn \S+ enoent, (executable|binary|command|module|program) (file )?(not found|doesn't exist)
    no module named, cannot find module, 超时, 连接失败, 网络
""")
# The tool's own bug, or an answer from its back end that it could not read.
BUG = Phrases(r"""
    nonetype, has no attribute, cannot read propert, is not a function, is not iterable, not subscriptable
    (attribute|unboundlocal|assertion|recursion|import|reference|notimplemented)error, not implemented, bug in
    name '\w+' is not defined, unexpected keyword, positional argument, unsupported operand, list index out
    nullpointer, nil pointer, panic, not json serializable, output validation, structured content, unknown tool
    expecting value: line 1 column 1, unexpected token '?<(?!arg>), unexpected end of json, jsondecodeerror
    (invalid|unexpected|malformed|empty|parse) (\w+ )?response, [a-z]*(?<!<arg>)" is not valid json
""")
MISSING_OR_EXISTING = Phrases(r"""
    [a-z]*not ?found, (not|n't|doesn't|don't) (exist|resolve|match|contain|have), no ?such, enoent, non-?existent
    (could not|couldn't|cannot|can't|unable to|failed to) (find|locate|resolve), no ... (found|named|with|matching)
    already, duplicate, conflict, eexist, file exists, (is|not) a (directory|file|folder), eisdir, enotdir, not empty
    不存在, 未找到, 找不到, 已存在
""")
WRONG_ARGUMENT = Phrases(r"""
    invalid, not (a |an )?valid, validation, malformed, illegal, incorrect, wrong ?(type|number|kind), ambiguous
    unknown (?!error|exception|reason), unrecogni[sz]ed, unsupported, not (supported|allowed|permitted|defined)
    must, should be, require[ds], missing, expected, cannot be, can only, only ...(allowed|supported)
    bad (request|revision|object|argument|data|param), unprocessable, please (provide|specify), at (least|most)
    (provide|specify|pass|use) (a|an|one|either|only)\b, needs? (a|an|to)\b, takes, accepts, one of, supplied
    out of (range|bounds), too (long|short|large|small|big|many|few), exceeds, is empty, mismatch, is not an?\s
    syntax, pars(e|ing) ?error, (parse|convert)\b...<arg>, unterminated, incomplete input, did you mean, not something
    (catalog|conversion|domain) error, access denied, blocked, 无效, 参数, 必须, 不能, 不支持
""")
OUT_OF_ORDER = Phrases(r"""
    not all, (cannot|can't) (?!read|parse|open|write|get|load|fetch|access|alloc|start|process|complete|perform)
    no (active|open|current|staged|changes), no ... (loaded|open|selected|set|started)\b, nothing to
    not (yet|been|initiali[sz]ed|started|loaded|open|done)\b, would be overwritten, 请先
""")
CAUSES = (
    (REFUSAL, Outcome.CALLER_ERROR),
    (BROKEN_BACK_END, Outcome.TOOL_ERROR),
    (BUG, Outcome.TOOL_ERROR),
    (MISSING_OR_EXISTING, Outcome.CALLER_ERROR),
    (WRONG_ARGUMENT, Outcome.CALLER_ERROR),
    (OUT_OF_ORDER, Outcome.CALLER_ERROR),
)

# The caller's, if it sent a zero.
DIVISION_BY_ZERO = Phrases(r"(divi\w+|modulo) by zero")
# A message that gives no cause, but points at a value that the caller sent.
POINTS_AT_ARGUMENT = Phrases(r"""[a-z]*['"`]<arg>\\?['"`], [a-z]*: <arg>\.?$""")
