"""The peers' pinned versions and switches, and the virtual environment that each is built into."""

import os
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass, field
from pathlib import Path

ENVIRONMENTS = Path(__file__).resolve().parents[2] / ".bench-envs"
_AIOHTTP, _OPENAI = "aiohttp==3.14.5", "openai[aiohttp]==3.76.1"


@dataclass(frozen=True)
class Client:
    name: str
    first_guess: int
    """Requests a second, which size its first round."""
    pins: str = ""
    """With none, it runs in this environment."""
    pins_alone: str = ""
    """Installed without what they depend on."""
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def script(self):
        return Path(__file__).resolve().with_name(f"with_{self.name.replace('-', '_')}.py")


PROBER = Client("prober", 2000)
SWEEP = Client("prober-sweep", 0)
PEERS = (
    Client("aiohttp", 4200, _AIOHTTP),
    Client("openai", 550, f"{_OPENAI} {_AIOHTTP}"),
    Client(
        "curator",
        300,
        "bespokelabs-curator==0.1.31",
        variables={
            "TELEMETRY_ENABLED": "false",
            "CURATOR_VIEWER": "false",
            "CURATOR_DISABLE_CACHE": "true",
            "CURATOR_DISABLE_RICH_DISPLAY": "1",
            "TQDM_DISABLE": "1",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        },
    ),
    Client("inspect-ai", 55, f"inspect-ai==0.3.298 {_OPENAI} {_AIOHTTP}"),
    Client(
        "tabmemcheck",
        5,
        # Only what it imports: its own list brings CUDA libraries, through xgboost.
        "jellyfish==1.3.0 numpy==2.4.6 openai==3.76.1 pandas==3.1.2 pyyaml==6.0.5 requests==2.34.2 "
        "scikit-learn==1.9.1 scipy==1.17.1 tenacity==9.2.1 tiktoken==0.14.0 xgboost-cpu==3.2.0",
        pins_alone="tabmemcheck==0.1.6",
        variables={"OPENAI_API_KEY": "none"},
    ),
)


def interpreter(client):
    """Builds the client's environment on first use, and again when its pins change."""
    if not client.pins:
        return Path(sys.executable)
    folder = ENVIRONMENTS / client.name
    python, stamp = folder / "bin" / "python", folder / "pins.txt"
    wanted = f"{sys.version}\n{client.pins}\n{client.pins_alone}\n"
    if stamp.is_file() and stamp.read_text() == wanted:
        return python
    print(f"Building the environment for {client.name}", file=sys.stderr)
    uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
    venv.create(folder, clear=True, symlinks=os.name == "posix", with_pip=not uv)
    install = [uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install"]
    subprocess.run([*install, "--quiet", *client.pins.split()], check=True)
    if client.pins_alone:
        subprocess.run([*install, "--quiet", "--no-deps", *client.pins_alone.split()], check=True)
    stamp.write_text(wanted)
    return python
