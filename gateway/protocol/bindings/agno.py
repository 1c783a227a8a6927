"""JSON-RPC as Agno serves it: the URL on its card takes only streams, and a plain send has a path beside it."""

from gateway.protocol.bindings.binding import Request
from gateway.protocol.bindings.jsonrpc import JsonRpcUpstream
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.model import Json
from gateway.protocol.operations import Operation

STREAM_PATH = "/v1/message:stream"
_PATHS = {Operation.SEND: "/v1/message:send", Operation.GET_TASK: "/v1/tasks:get", Operation.CANCEL: "/v1/tasks:cancel"}


class AgnoUpstream(JsonRpcUpstream):
    def request(self, dialect: Dialect, operation: Operation, params: Json, call_id: str | int) -> Request:
        request = super().request(dialect, operation, params, call_id)
        request.path = _PATHS.get(operation, STREAM_PATH)
        return request
