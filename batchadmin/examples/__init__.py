"""Example jobs, with their tables and generated sample files."""

from pathlib import Path

SAMPLES = Path(__file__).parent / "samples"
