"""Stand-ins for hosted models that keep the providers' rules, so that they can disagree with our code.

A rule's comment names its source. "Recorded" is the test recordings of pydantic/pydantic-ai. "Error text" is the
provider's message as its users report it. "Unconfirmed" was not checked against any source.
"""

from tests.support.providers.anthropic import Anthropic
from tests.support.providers.base import Asked, Say
from tests.support.providers.bedrock import Bedrock
from tests.support.providers.chat import Chat, Groq, Ollama
from tests.support.providers.gemini import Gemini
from tests.support.providers.responses import Responses

__all__ = ["PROVIDERS", "Asked", "Say"]

PROVIDERS = {
    "openai": Responses,
    "openai-chat": Chat,
    "anthropic": Anthropic,
    "google": Gemini,
    "bedrock": Bedrock,
    "groq": Groq,
    "ollama": Ollama,
}
