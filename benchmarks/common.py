"""What the benchmarks share: a work folder, the examples, the peers' sources, and tables."""

import io
import re
import tarfile
import tomllib
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build" / "benchmarks"


def example(name, **sections):
    """An example's spec, with these sections put in place of its own."""
    return tomllib.loads((ROOT / "examples" / f"{name}.toml").read_text()) | sections


def source_of(package, version):
    """The folder of a source distribution from PyPI."""
    name, index = f"{package}-{version}", f"https://pypi.org/simple/{package}/"
    if not (WORK / name).exists():
        link = re.search(rf'href="([^"]*{name}\.tar\.gz)', urllib.request.urlopen(index).read().decode())[1]
        with tarfile.open(fileobj=io.BytesIO(urllib.request.urlopen(urllib.parse.urljoin(index, link)).read())) as tar:
            tar.extractall(WORK, filter="data")
    return WORK / name


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
