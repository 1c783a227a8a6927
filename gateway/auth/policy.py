"""Who may use one agent, and which of its methods. It never sees a dialect, so the rules are the same in all."""

from collections.abc import Mapping
from typing import Any

from gateway.auth.principal import Principal
from gateway.auth.refusals import Refusal, quoted, wrong_audience
from gateway.config.agent import Agent
from gateway.config.auth import API_KEY_ISSUER
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.operations import SENDS, Operation

# Each method here also reveals what the one after it returns, so it needs that method's scopes too.
_INCLUDES = {
    Operation.LIST_TASKS: Operation.GET_TASK,
    Operation.SUBSCRIBE: Operation.GET_TASK,
    Operation.CANCEL: Operation.GET_TASK,  # its reply is the whole task
    Operation.CREATE_PUSH: Operation.GET_TASK,  # so is each notification
    Operation.LIST_PUSH: Operation.GET_PUSH,
}


class Policy:
    def __init__(self, agent: Agent) -> None:
        self._audience = agent.audience
        self._clients = agent.allow.clients
        # A tenant id is a GUID, which may be written in either case; an issuer is a URL, compared exactly.
        issuers = agent.allow.issuers
        self._issuers = None if issuers is None else {name if "/" in name else name.lower() for name in issuers}
        self._scopes = frozenset(agent.scopes)
        methods = dict(agent.method_scopes)
        if Operation.SEND in methods:
            # Streaming does all that a send does, so it would be a way round the send's scopes.
            methods.setdefault(Operation.STREAM, methods[Operation.SEND])
        self._method_scopes = methods

    def authorise(self, principal: Principal) -> None:
        """Raises a 401 for another audience's token, and a 403 for a caller that is not allowed or lacks scopes."""
        if self._audience is not None:
            if principal.issuer != API_KEY_ISSUER:
                if principal.audiences.isdisjoint(self._audience):
                    raise wrong_audience(principal.audiences, self._audience, "audience")
            elif self._issuers is None and self._clients is None:
                # A key has no audience to show, so only `allow` can let it in.
                raise _not_allowed("API keys", "audience", "API keys, unless `allow` admits them")
        if self._issuers is not None and self._issuers.isdisjoint((principal.issuer, principal.tenant)):
            whom = "API keys" if principal.issuer == API_KEY_ISSUER else "tokens from this issuer"
            raise _not_allowed(whom, "allow.issuers", quoted(principal.tenant or principal.issuer))
        if self._clients is not None and principal.client not in self._clients:
            raise _not_allowed("this client", "allow.clients", f"the client {quoted(principal.client)}")
        _require(principal, self._scopes, "This agent", "scopes")

    def authorise_method(
        self, principal: Principal, operation: Operation, params: Mapping[str, Any] | None = None
    ) -> None:
        """Raises a 403 unless the caller has the scopes of all that the call does. `params` have 1.0's shape."""
        if not self._method_scopes:
            return
        guards = {method: self._method_scopes.get(method, []) for method in _capabilities(operation, params or {})}
        lacking = [method for method, scopes in guards.items() if not principal.scopes.issuperset(scopes)]
        if lacking:
            what = operation if lacking[0] is operation else f"{operation} does what {lacking[0]} does, so it"
            _require(principal, self._scopes.union(*guards.values()), what, f"method_scopes.{lacking[0]}")

    def admits(self, principal: Principal) -> bool:
        try:
            self.authorise(principal)
        except GatewayError:
            return False
        return True


def _capabilities(operation: Operation, params: Mapping[str, Any]) -> list[Operation]:
    """The methods whose work a call does, its own first."""
    methods = [operation]
    if operation in SENDS:
        if (params.get("configuration") or {}).get("taskPushNotificationConfig") is not None:
            methods.append(Operation.CREATE_PUSH)
        if (params.get("message") or {}).get("taskId"):
            # The reply holds the history and artifacts of the task's earlier turns.
            methods.append(Operation.GET_TASK)
    return methods + [_INCLUDES[method] for method in methods if method in _INCLUDES]


def _not_allowed(whom: str, rule: str, excluded: str) -> Refusal:
    message = f"This agent does not admit {whom}. Ask the gateway's operator to change the agent's allow list."
    return Refusal(Problem.FORBIDDEN, message, rule, f"`{rule}` excludes {excluded}")


def _require(principal: Principal, scopes: frozenset[str], what: str, rule: str) -> None:
    if scopes <= principal.scopes:
        return
    # The challenge lists every scope, since a client asks for exactly those and would lose the ones it has.
    needed, missing = " ".join(sorted(scopes)), " ".join(sorted(scopes - principal.scopes))
    remedy = (
        "Ask the gateway's operator to add them to the API key."
        if principal.issuer == API_KEY_ISSUER
        else "Get a token that has them."
    )
    message = f"{what} needs scopes that the caller lacks: {missing}. {remedy}"
    raise Refusal(Problem.FORBIDDEN, message, rule, f"missing scopes: {missing} (`{rule}`)", scope=needed)
