"""From a template's C to a file of its own: every symbol gets the controller's prefix, and idle macros go.

So the templates stay short to read, and two controllers can share one translation unit.
"""

import re

# A comment, a string or a member is matched whole, so that no name in it is taken for a symbol.
_TOKEN = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"|#include [^\n]*|(?:->|\.)\w+|\b([A-Za-z]\w*)(\()?', re.DOTALL)
_FUNCTION = re.compile(r"^(?:LOCAL|static) [^(=\n]*?(\w+)\(", re.MULTILINE)
_TYPE = re.compile(r"^(?:typedef [^(\[;\n]*?|\} |typedef enum \{.*\} )(\w+)(?: __attribute__.*|\[.*\])?;", re.MULTILINE)
_FOREIGN = "NULL", "PROGMEM", "RMPCGEN_ALLOW_FAST_MATH"


def public_symbols(header: str, name: str) -> set[str]:
    symbols = (token[1] for token in _TOKEN.finditer(header) if token[1])
    return {each for each in symbols if each.startswith((f"{name}_", f"{name.upper()}_"))}


def prefixed(source: str, header: str, name: str, private_too: bool = True) -> str:
    """Functions and types get `name_`, and constants `NAME_`. So NX becomes the header's own NAME_NX."""
    public = public_symbols(header, name)
    functions, types = set(_FUNCTION.findall(source)), set(_TYPE.findall(source))

    def renamed(token: re.Match[str]) -> str:
        symbol, is_called = token[1], bool(token[2])
        if not symbol or symbol in public or symbol in _FOREIGN:
            return token[0]
        if symbol.isupper() and (private_too or f"{name.upper()}_{symbol}" in public):
            return f"{name.upper()}_{token[0]}"
        return (
            f"{name}_{token[0]}"
            if private_too and (symbol in types or (is_called and symbol in functions))
            else token[0]
        )

    return _TOKEN.sub(renamed, source)


def without_macros(source: str, on_device: bool, in_flash: bool, unrolls: bool) -> str:
    """LOCAL, PUBLIC, TABLE and AT are macros only where the code may run on a GPU, or keep its tables in AVR flash."""
    plain = {} if on_device else {"LOCAL ": "static ", "PUBLIC ": ""}
    plain |= {} if on_device or in_flash else {"TABLE ": "static const "}
    for macro, meaning in plain.items():
        source = re.sub(rf"^{macro}", meaning, source, flags=re.MULTILINE)
    source = source if unrolls else re.sub(r" *UNROLL\n", "", source)
    # AT's argument has parentheses only within an index, as in  AT(SIZE[AT(PLACE[k])]).
    count = 0 if in_flash else 1
    while count:
        source, count = re.subn(r"\bAT\(((?:[^()]|(?<!AT)\([^()]*\))*)\)", r"\1", source)
    return source
