import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
SOURCE = (ROOT / "credax" / "__init__.py").read_text(encoding="utf-8")

setup(
    name="credax",
    version=re.findall(r'__version__ = "(.+)"', SOURCE)[0],
    description="Credit assignment for language-model agents, in JAX.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["credax", "credax.*"]),
    package_data={"credax": ["py.typed", "traces/_page/*"]},
    entry_points={"console_scripts": ["credax = credax.cli:main"]},
    install_requires=[
        "absl-py>=2.1",
        "bm25s>=0.2",
        "etils[epath]>=1.7",
        "filelock>=3.12",
        "flax>=0.12",
        "huggingface_hub>=1.0",
        "jax>=0.10,<0.12.2",  # Flax 0.12.12 does not import with JAX 0.12.2.
        "jinja2>=3.1",
        "matplotlib>=3.8",
        "ml-collections>=1.1",
        "numpy>=2.0",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12",
        "psutil>=5.9",
        "pydantic>=2.9",
        "rich>=13.0",
        "safetensors>=0.6",
        "scipy>=1.13",
        "tensorboardX>=2.6",
        "tokenizers>=0.22",
        "transformers>=5.0",
    ],
    extras_require={
        "cuda": ["jax[cuda12]"],
        "gs": ["gcsfs"],
        "s3": ["s3fs"],
        "tpu": ["jax[tpu]"],
        "inspect": ["inspect_ai>=0.3.50"],
        "openai": ["openai>=1.50"],
        "parquet": ["pyarrow>=15"],
        "peers": ["captum", "torch==2.13.0", "trl"],
        "dev": [
            "build",
            "chex",
            "import-linter",
            "ipykernel",
            "mkdocs>=1.6,<2",
            "mkdocs-material",
            "mkdocstrings[python]",
            "mypy",
            "nbclient",
            "openai>=1.50",
            "playwright",
            "pyarrow>=15",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=77",
            "tensorboard",
            "torch==2.13.0",
            # Peers, for tests and benchmarks.
            "scikit-learn",
            "shapiq",
            # What verl imports. The Makefile adds verl, whose pins would hold back
            # transformers.
            "cachetools",
            "codetiming",
            "datasets",
            "fastapi",
            "hydra-core",
            "peft",
            "ray",
            "tensordict>=0.8,<=0.10",
            "torchdata",
            "uvicorn",
        ],
    },
)
