"""The batch APIs, which answer many requests within a day at half the price."""

from prober_providers.batch.anthropic import AnthropicBatches
from prober_providers.batch.common import BatchApi
from prober_providers.batch.openai import OpenAIBatches

BATCH_APIS: dict[str, type[BatchApi]] = {"openai": OpenAIBatches, "anthropic": AnthropicBatches}
