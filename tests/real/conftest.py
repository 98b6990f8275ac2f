import pytest
import torch
from huggingface_hub import snapshot_download

from tests.real.kit import SMOL, tiny_model, tiny_tokenizer


@pytest.fixture(scope="session", autouse=True)
def modest_threads():
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def smol():
    """The downloaded model's folder. A session's fixtures run before each test shuts the network off."""
    return snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*")


@pytest.fixture
def folder(tmp_path):
    tiny_model().save_pretrained(tmp_path / "tiny")
    tiny_tokenizer().save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"
