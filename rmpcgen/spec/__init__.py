"""The file that users write: its keys, its numbers and expressions, and the model files that it names."""

from rmpcgen.spec.reading import Source, SpecLike, load_spec, parse_spec, read_text
from rmpcgen.spec.schema import Spec
from rmpcgen.spec.transfer import state_space

__all__ = ["Source", "Spec", "SpecLike", "load_spec", "parse_spec", "read_text", "state_space"]
