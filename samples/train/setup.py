"""Makes the trainer depend on the worldgen of its own checkout, and never on one from an index."""

from pathlib import Path

from setuptools import setup

CHECKOUT = Path(__file__).resolve().parents[2]

setup(
    install_requires=[
        f"worldgen @ {CHECKOUT.as_uri()}",
        *("numpy", "pillow>=9.1", "pyyaml", "safetensors", "torch>=2.7", "tqdm"),
    ]
)
