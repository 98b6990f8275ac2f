"""The server's side of each wire protocol. It shares no code with the client's, so that it can check it."""

import re

from prober.sandbox.protocols.anthropic import AnthropicMessages
from prober.sandbox.protocols.base import WireProtocol
from prober.sandbox.protocols.gemini import Gemini
from prober.sandbox.protocols.ollama import OllamaGenerate
from prober.sandbox.protocols.openai import Azure, OpenAIChat, OpenAICompletions, OpenAIResponses

_OPENAI: dict[str, WireProtocol] = {
    "/chat/completions": OpenAIChat(),
    "/completions": OpenAICompletions(),
    "/responses": OpenAIResponses(),
}
PROTOCOLS: dict[str, WireProtocol] = {**_OPENAI, "/messages": AnthropicMessages(), "/api/generate": OllamaGenerate()}
PATHS = (*PROTOCOLS, "/v1/models/NAME:generateContent", "/openai/v1/...", "/openai/deployments/NAME/...")

_GEMINI_PATH = re.compile(r"/v1(?:beta)?/models/(.+):generateContent")
_AZURE_PATH = re.compile(rf"/openai(?:/v1|/deployments/([^/]+))?({'|'.join(_OPENAI)})")


def find_protocol(path: str) -> WireProtocol | None:
    """The protocol that is served at `path`."""
    if protocol := PROTOCOLS.get(path.removeprefix("/v1")):
        return protocol
    if found := _GEMINI_PATH.fullmatch(path):
        return Gemini(found[1])
    if found := _AZURE_PATH.fullmatch(path):
        return Azure(_OPENAI[found[2]], found[1])
    return None
