"""A scripted chat model that speaks OpenAI's wire format, and refuses a conversation that OpenAI would."""

import itertools
import json
import threading

from tests.support.web import serve

MODEL_KEY = "sk-the-models-key"
_JSON = {"content-type": "application/json"}
_ids = itertools.count()


def call(tool, /, **arguments):
    return raw_call(tool, json.dumps(arguments))


def raw_call(tool, arguments):
    return {"id": f"call_{next(_ids)}", "type": "function", "function": {"name": tool, "arguments": arguments}}


def refusal(status, message, **headers):
    return status, {**_JSON, "retry-after-ms": "1", **headers}, {"error": {"message": message, "type": "error"}}


class Asked:
    """One request, as a script sees it."""

    def __init__(self, body):
        self.body, self.model, self.messages = body, body["model"], body["messages"]
        self.tools = [each["function"]["name"] for each in body.get("tools", ())]
        self.instructions, self.brief = (each["content"] for each in self.messages[:2])
        self.seen = [each["content"] for each in self.messages if each["role"] == "tool"]
        signs = {"act": "planner", "plan": "reviser", "propose": "author", "finish": "actor"}
        self.role = next((role for tool, role in signs.items() if tool in self.tools), "unaided")

    def check(self):
        wanted = []
        for message in self.messages:
            if message["role"] == "tool":
                assert message["tool_call_id"] == wanted.pop(0)
            else:
                assert not wanted, "a call has no result"
                wanted = [each["id"] for each in message.get("tool_calls", ())]
                assert len(set(wanted)) == len(wanted)
                assert all(
                    isinstance(json.loads(each["function"]["arguments"]), dict)
                    for each in message.get("tool_calls", ())
                )
        assert not wanted, "a call has no result"


class Chat:
    """Each reply is a text, a call, a list of calls, a refusal, or a function of the request that gives one."""

    def __init__(self, site):
        self.asked, self.errors, self._replies, self.always = [], [], [], None
        self._lock = threading.Lock()
        self.url = serve(site, {"/v1/chat/completions": self._answer}).url + "/v1"
        site.env.update(OPENAI_BASE_URL=self.url, OPENAI_API_KEY=MODEL_KEY, OPENAI_MODEL="main")
        site.cleanup.callback(self._verify)

    def will(self, *replies):
        self.asked, self._replies, self.always = [], list(replies), None

    def _verify(self):
        assert not self.errors

    def _answer(self, handler, body):
        if handler.headers["authorization"] != f"Bearer {MODEL_KEY}":
            return refusal(401, f"Incorrect API key provided: {handler.headers['authorization']}")
        try:
            (asked := Asked(json.loads(body))).check()
            with self._lock:
                self.asked.append(asked)
                reply = self.always or self._replies.pop(0)
            reply = reply(asked) if callable(reply) else reply
        except Exception as error:
            self.errors.append(error)
            return refusal(400, repr(error))
        if isinstance(reply, tuple):
            return reply
        calls = [reply] if isinstance(reply, dict) else reply if isinstance(reply, list) else None
        message = {"role": "assistant", "content": None if calls else reply, **({"tool_calls": calls} if calls else {})}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
        return (
            200,
            _JSON,
            {
                "id": "chatcmpl-1",
                "object": "chat.completion",
                "created": 0,
                "model": asked.model,
                "choices": [choice],
                "usage": usage,
            },
        )
