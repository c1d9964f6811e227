"""The rules by which `unflagged` recognizes a failure. They are matched against text in lower case."""

from toolscore.gateway.outcomes.phrases import Phrases, words

# A result is read only if it has one of these near its start, or has "error" or a character outside ASCII.
WARNING_WORDS = words("""
    error err erro erreur fehler fatal exception traceback fail failed failure unable cannot can couldn not doesn no
    invalid unknown unsupported missing must required already only denied refused unauthorized forbidden exceeded
    reached timed wrong mismatch violation exit unavailable bad too out please false http status statuscode code errmsg
    response request
""")

# How the first line of a failure begins.
FAILURE_OPENING = Phrases(r"""
    [❌✗✘⛔🚫], \[(error|failed)\], traceback \(most recent
    (error|err|erro|erreur|fehler|fatal|exception|failed|failure) ?([:!(\[]|- |\d{3}|$)
    error ([a-z]+ing|in|on|from|during|while|with|for|occurred|code)\b
    (an?|there was an?)( \w+)? (error|exception) (occurred|has occurred|was|while|\w+ing), unexpected error
    (sorry\W+)?(i )?(failed to|unable to|could not|couldn't|cannot|can't)\s
    # "Database error: ...", "ValueError: ..." and "Query failed: ..."
    ([\w.()/-]+ ){1,3}(error|exception|violation)( \d+| \([^)]*\)| \w+ing [^:]*)?(:| -\s)
    [\w.]*\w(error|exception)(:\s|\(['"\d])
    ([\w'-]+ ){1,4}failed(:|\.?$| (with|for|due|because|to|-)\s| \()
    (http|status|status.code)[ :]+[45]\d\d\b, status.code: 0$
    \{'error': ['"{], \{'success': false, \{'status': 'error'
    \w{0,14}(错误|失败|出错|异常|エラー|失敗|오류|실패) ?([^\w\s]|$), 无法, ошибка
""")
# The same, for wording that also begins ordinary prose. It counts only in a text of a few lines.
SHORT_REFUSAL = Phrases(r"""
    invalid\s, unknown\s, unsupported\s, missing\s, no such, not a valid, not connected, only ...(allowed|supported)
    (access|permission) denied, something went wrong, unauthorized, forbidden, bad (request|credentials)
    too many requests, service unavailable
    (rate limit|quota) (exceeded|reached), connection (refused|timed out), (the )?request timed out
    please (provide|specify|set|configure|log ?in|authenticate|connect)\b
    no .*\b(loaded|open|selected|active|connect\w+)\b.*\b(first|please|use|call)\b
    # "Page not found" and "The key 'a b' does not exist"
    (\w+:? ){0,4}(['"`][^'"`]*['"`] |[^\s'"`]+ )?(was |is )?(not found|does not exist|doesn't exist)\b
    (?=.{0,120}$)(\S+ ){1,4}(already exists|is required|out of range|must be)\b
    (?=.{0,120}$)(\S+ ){1,4}(is )?not (allowed|configured|set|supported)(\.|$)
    \S{0,30}(不存在|不能为空)
""")
# First lines that look like those, but are headings, counts or good news.
NO_FAILURE = Phrases(r"""
    error (handling|codes|logs?|messages?|rates?|reporting|tracking|monitoring|logging)\b
    (no|last|latest|recent|top|total|standard|mean|relative|absolute|margin of|found|\d+) [\w ]*(errors?|failed)\b
    (?!status)[\w ]+: *(none|0|0\.\d+)( |%|$), ...\bsuccessfully\b
""")

# Keys of a JSON object, without their case and punctuation: those that describe an error,
ERROR_KEYS = words("""
    error errors errormessage errorcode errortype errmsg errcode exception iserror success ok status statuscode
    statustext code type kind object message msg detail details description reason cause hint hints suggestion
    suggestions help stack traceback title tool operation action requestid traceid timestamp retryable retryafter
    documentationurl link url path method headers body
""")
# those that show it to be a stored thing, such as a job or a log's entry,
RECORD_KEYS = words("id uuid createdat updatedat startedat finishedat level")
# and those that hold what was asked for.
PAYLOAD_KEYS = words("data result results items rows content text value output stdout")

# An object with a message and such a `status` is a refusal, whatever else it holds.
REFUSING_STATUS = Phrases(r"not.?found, invalid, mismatch, denied, unauthorized, forbidden")

# The names of tools whose right answer may be a verdict such as "invalid".
CHECKING_TOOL = Phrases(r"(validate|verify|check|lint|exists?|is|has|test|diagnose|compile)\b")
VERDICT = Phrases(r"invalid, not valid, validation, syntax, line \d, tests? failed, not exist, not found")

# Tools that return what someone else wrote: the words in such a tool's name, and the argument that names its source.
_READING_NAME = Phrases(r"""
    (read|cat|tail|head|view|show|fetch|download|scrape|extract|convert|grep|diff)\b
    (get|open|load)\b.*\b(files?|contents?|text|notes?|page|value|key|lines|blob|raw|markdown|html)\b
""")
COMMAND_ARGUMENT = Phrases(r"^(command|cmd|code|script)$")
RELAYING_TOOLS = (
    (_READING_NAME, Phrases(r"\w*(path|file|url|uri), ^(key|source)$")),
    (Phrases(r"read\b, ^(json |kv )?h?get(all)?$, ^[lr]pop$"), Phrases(r"^(key|name)$")),
    (Phrases(r"(run|exec|execute|shell|bash)\b"), COMMAND_ARGUMENT),
)
# These need no such argument.
LOG_TOOL = Phrases(r"(logs?|clipboard|output|echo|(last|latest) (error|alert|message|event))$, (translate|transcribe)$")
SEARCH_ARGUMENT = Phrases("pattern, query, search, filter, level, grep")  # good results quote its value too
ROW_QUERY = Phrases("select, error")
# How such a tool says that it could not read, unless the text names some other file.
READING_FAILED = Phrases(r"""
    (error|failed|unable|could not|cannot)( to| while)? (read|fetch|get|retriev|download|extract|convert|execut|run)
    (file|path|directory|document|key|note|command|url)\b...(not found|not exist|not allowed|outside|failed)
    no such file, is a directory, invalid (path|file|url), access denied, api error, codec can't, status code \d
    security (violation|error)
""")
OTHER_FILE = Phrases(r"[\w.-]+/[\w./-]+\.\w+, '[\w-]+\.\w+'")
BAD_EXIT_STATUS = Phrases(r"(exit(ed with)?|return) ?(code|status)\W{1,3}[1-9]\d*\W*$")  # after a command's output
FETCH_FAILED = Phrases(r"[45]\d\d\b, e?conn, fetch, timed? ?out, resolve, enotfound")
