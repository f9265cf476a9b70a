"""`init`."""

from importlib.resources import files
from pathlib import Path

from rmpcgen.errors import InputError
from rmpcgen.store.folder import write_file


def examples() -> list[str]:
    return sorted(
        each.name.removesuffix(".toml") for each in files("rmpcgen.examples").iterdir() if each.name.endswith(".toml")
    )


def init(example: str = "starter", out: str | Path | None = None) -> Path:
    """Write a commented spec, by default to EXAMPLE.toml. An existing file is never replaced."""
    if example not in examples():
        raise InputError(f'There is no example "{example}": choose {", ".join(examples())}. --out names the file.')
    path = Path(out or f"{example}.toml")
    if path.exists():
        raise InputError(f"{path} exists: move it, or name another file with --out.")
    write_file(path, files("rmpcgen.examples").joinpath(f"{example}.toml").read_bytes())
    return path
