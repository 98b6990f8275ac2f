"""Causal transformers models. Only `backend` and `model` may be imported without the `hf` extra."""
