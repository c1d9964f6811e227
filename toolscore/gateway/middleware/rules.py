"""Applying a policy's `rules`, which look at a call's arguments."""

from toolscore.common.text import shorten
from toolscore.common.threads import in_turn
from toolscore.gateway.call import Call, Handler
from toolscore.manifest.schema.rules import CannotEvaluate, Rule
from toolscore.protocol.messages import Result, is_large, tool_failure
from toolscore.store.record import Outcome


class RulesMiddleware:
    """Refuses a call that a rule denies, and marks one that a rule asks about for the approval step."""

    async def handle(self, call_next: Handler, call: Call) -> Result:
        return await apply_rules(call) or await call_next(call)


async def apply_rules(call: Call) -> Result | None:
    """The refusal, if there is one. Every rule for the tool is read, so their order does not matter."""
    rules = call.view.policy.rules_for(call.tool)
    if rules and is_large(call.arguments):
        return await in_turn(call.view.agent, _apply, rules, call)
    return _apply(rules, call)


def _apply(rules: list[Rule], call: Call) -> Result | None:
    for rule in rules:
        try:
            is_met = rule.is_met(call.arguments, call.tool.name, call.view.agent)
        except CannotEvaluate as error:
            problem = f"The rule `{rule.when}` cannot be evaluated for these arguments ({shorten(str(error), 200)})"
            return _refuse(call, f"{problem}, so the call was not made. {rule.reason or ''}")
        if is_met and rule.then == "deny":
            return _refuse(call, f"Your policy does not allow this call. {rule.reason or f'It denies `{rule.when}`.'}")
        call.is_marked_for_approval |= is_met
    return None


def _refuse(call: Call, text: str) -> Result:
    call.record.outcome = Outcome.DENIED
    return tool_failure(text.strip())
