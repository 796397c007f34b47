import re
from pathlib import Path

from setuptools import find_packages, setup

# gin/ is installed inside the package: at the top level it would shadow gin-config.
GIN_PACKAGES = [
    "mgtl_tf.gin",
    *(f"mgtl_tf.gin.{name}" for name in ("paper", "methods", "datasets")),
]
INIT = (Path(__file__).parent / "mgtl_tf/__init__.py").read_text(encoding="utf-8")

setup(
    name="mgtl_tf",
    version=re.findall(r'__version__ = "(.*)"', INIT)[0],
    description="Learns which rows of a large source help a small target, and exports the model.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=[*find_packages(include=["mgtl_tf", "mgtl_tf.*"]), *GIN_PACKAGES],
    package_dir={"mgtl_tf.gin": "gin"},
    package_data={"": ["*.gin", "*.html"]},
    install_requires=[
        "absl-py>=2.0",
        "chardet>=7.8",
        "clevercsv>=0.8",
        "duckdb>=2.0",
        "filelock>=3.12",
        "flatbuffers>=24",
        "gin-config>=0.5",
        "google-crc32c>=1.6",
        "huggingface-hub>=2.10",
        "importlib-resources",  # tensorflow-datasets imports it without declaring it
        "jinja2>=3.1",
        "keras>=3.16,<4",
        "matplotlib>=3.8",
        "msgpack>=1.2",
        "numpy>=2.2,<2.6",  # TensorFlow 2.22 fails to import beside 2.6
        "openpyxl>=3.1",
        "optuna>=4.0",
        "pandas>=2.2",
        "pyarrow>=21",
        "pydantic>=2.7",
        "safetensors>=0.8",
        "scikit-learn>=1.5",
        "scipy>=1.13",
        "tensorboard>=2.22",
        "tensorflow>=2.22,<3",
        "tensorflow-datasets>=4.9.10",
        "tensorflow-serving-api>=2.21",
        "tokenizers>=1.0",
        "tqdm>=4.66",
        "universal-pathlib>=0.3.11",
        "xopen>=2.1",
    ],
    extras_require={
        "delta": ["deltalake>=1.0"],
        "dev": [
            *("deltalake>=1.0", "hypothesis", "mypy", "polars"),
            *("pytest", "pytest-xdist", "ruff", "s3fs"),
        ],
    },
)
