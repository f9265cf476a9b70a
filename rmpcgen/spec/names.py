"""Names that a new controller cannot have, because its files or symbols would clash with a toolchain's."""

from rmpcgen.errors import InputError

# NAME.h lies on the include path, ahead of the system's headers. Windows and macOS ignore the case of a file's name.
_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg stdatomic
    stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype
    alloca endian features newlib pthread sched strings unistd arduino pins_arduino cuda cuda_runtime
"""
_ARDUINO_CORE = "binary new Client HardwareSerial IPAddress Print Printable Server Stream Udp WCharacter WString"
_WINDOWS_DEVICES = ["aux", "con", "nul", "prn", *(f"{port}{i}" for port in ("com", "lpt") for i in range(1, 10))]
_SYSTEM_SYMBOLS = "F_OK", "R_OK", "W_OK", "X_OK", "si_status", "cnd_init", "mtx_init", "sem_init"


def require_usable(name: str) -> None:
    own = {f"{name.upper()}_OK", f"{name}_status", f"{name}_init"}
    if name.lower() in _HEADERS.split() or name in _ARDUINO_CORE.split():
        clash = f"{name}.h would hide the toolchain's header of that name"
    elif name.lower() in _WINDOWS_DEVICES:
        clash = f"Windows allows no file called {name}.c"
    elif taken := own.intersection(_SYSTEM_SYMBOLS) or ({f"{name}_init"} if name.startswith("pthread_") else set()):
        clash = f"the C library reserves {taken.pop()}"
    else:
        return
    raise InputError(f'name is "{name}", and {clash}: choose another, such as "{name}_loop".')
