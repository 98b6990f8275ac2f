"""The server's side of each wire protocol. It shares no code with the client's, so that it can check it."""

from prober.sandbox.protocols.anthropic_messages import AnthropicMessages
from prober.sandbox.protocols.base import WireProtocol
from prober.sandbox.protocols.openai_chat import OpenAIChat
from prober.sandbox.protocols.openai_completions import OpenAICompletions

PROTOCOLS: dict[str, WireProtocol] = {
    "/chat/completions": OpenAIChat(),
    "/completions": OpenAICompletions(),
    "/messages": AnthropicMessages(),
}
PATHS = tuple(PROTOCOLS)


def find_protocol(path: str) -> WireProtocol | None:
    """The protocol that is served at `path`."""
    return PROTOCOLS.get(path.removeprefix("/v1"))
