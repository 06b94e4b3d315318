"""What the guest process gives up before it runs any model-written code. None of it can be taken back.

Landlock and seccomp are called directly: both need no privilege, no helper program and no system library.
"""

import ctypes
import errno
import os
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

FILES, PROCESSES = "reading and writing your files", "using the network and starting programs"
SYSTEM_PATHS = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/localtime", "/dev/urandom")

# Each has its number on x86-64, then on ARM64, where some don't exist.
REFUSED_CALLS: dict[str, tuple[int | None, int | None]] = {
    "socket": (41, 198),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "io_uring_setup": (425, 425),
    "fork": (57, None),
    "vfork": (58, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_open": (434, 434),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    # Landlock guards a file's content and name, and not these.
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
}
CLONE, CLONE3, CAPSET = (56, 220), 435, (126, 91)
AUDIT_ARCH = (0xC000003E, 0xC00000B7)
# Python's audit events, for systems that lack Landlock or seccomp.
READ_EVENTS = ("open", "os.listdir", "os.scandir")
WRITE_EVENTS = (
    *("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.truncate", "os.chmod"),
    *("os.chown", "os.utime", "shutil.rmtree", "sqlite3.connect"),
)
PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.kill")
SOCKET_EVENTS = ("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")


def confine(job: dict[str, Any]) -> list[str]:
    """Confine this process, and return what the operating system could not prevent."""
    if unenforced := _confine_in_kernel(job):
        confine_in_python()
    return unenforced


def confine_in_python() -> None:
    """Refuse the same acts in an audit hook. It stops Python's own functions, but not a library's C code."""
    writable = [Path.cwd(), *map(Path, (os.devnull, "/dev/stdin", "/dev/stdout", "/dev/stderr"))]
    readable = [*writable, Path(os.__file__).parent, *map(Path, _readable())]
    # On Windows, asyncio connects a pair of sockets to each other.
    refused = (*PROCESS_EVENTS, *(() if sys.platform == "win32" else SOCKET_EVENTS))

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event in refused:
            raise PermissionError(f"{event} is not allowed here")
        if event in READ_EVENTS or event in WRITE_EVENTS:
            writes = event in WRITE_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
            for name in arguments[: 1 if event in READ_EVENTS else 2]:
                if isinstance(name, str | bytes | os.PathLike) and name != os.devnull:
                    path = Path(os.path.normpath(Path.cwd() / os.fsdecode(name)))
                    if not any(map(path.is_relative_to, writable if writes else readable)):
                        raise PermissionError(errno.EACCES, "Permission denied", name)

    sys.addaudithook(check)


def _readable() -> list[str]:
    return [sys.prefix, sys.base_prefix, *(path for path in sys.path if path.endswith("-packages")), *SYSTEM_PATHS]


def _confine_in_kernel(job: dict[str, Any]) -> list[str]:
    if sys.platform == "win32":
        return [FILES, PROCESSES, "using up memory"]
    _limit(job)
    machine = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)
    if sys.platform != "linux" or machine is None or sys.maxsize < 2**32:
        return [FILES, PROCESSES]
    libc = ctypes.CDLL(None)
    _call(libc.prctl, 38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
    # Without its capabilities, root can no longer raise a limit.
    _call(libc.syscall, CAPSET[machine], struct.pack("Ii", 0x20080522, 0), bytes(24))
    return [what for what, held in ((FILES, _landlock(libc)), (PROCESSES, _seccomp(libc, machine))) if not held]


def _limit(job: dict[str, Any]) -> None:
    import resource

    limits = {
        resource.RLIMIT_CPU: job["seconds"],
        resource.RLIMIT_AS: job["memory"],
        resource.RLIMIT_FSIZE: job["output"],
        resource.RLIMIT_CORE: 0,
    }
    if sys.platform != "linux":
        limits[resource.RLIMIT_NPROC] = 0  # On Linux it would count threads too.
    for kind, most in limits.items():
        with suppress(ValueError, OSError):  # It is lower already, or macOS has no such limit.
            resource.setrlimit(kind, (most, most))
    signal.alarm(job["wall"] + 1)  # In case redraft itself is killed meanwhile.


def _landlock(libc: Any) -> bool:
    """Python's and the system's files may be read, and the working folder written."""
    create, add_rule, restrict = 444, 445, 446
    write_file, read_file, read_folder, truncate = 1 << 1, 1 << 2, 1 << 3, 1 << 14
    version = _call(libc.syscall, create, 0, 0, 1)
    everything = (1 << (13 + (version >= 2) + (version >= 3))) - 1
    rules = _call(libc.syscall, create, struct.pack("Q", everything), 8, 0)
    if rules < 0:
        return False
    allowed = {path: read_file | (read_folder if Path(path).is_dir() else 0) for path in _readable()}
    # These lead to the files that stand in for the program's own three streams.
    rewrite = write_file | (everything & truncate)
    streams = {"/dev/stdin": read_file, "/dev/stdout": rewrite, "/dev/stderr": rewrite}
    for path, access in {**allowed, **streams, os.devnull: read_file | write_file, ".": everything}.items():
        with suppress(OSError):
            handle = os.open(path, os.O_PATH)
            _call(libc.syscall, add_rule, rules, 1, struct.pack("=Qi", access, handle), 0)
            os.close(handle)
    return _call(libc.syscall, restrict, rules, 0) == 0


def _seccomp(libc: Any, machine: int) -> bool:
    """A BPF filter. Each instruction is (operation, steps to skip if true, steps to skip if false, operand)."""
    load, equals, at_least, has_bits, answer = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, refuse, unknown = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x50001), (answer, 0, 0, 0x50026)
    program = [(load, 0, 0, 4), (equals, 1, 0, AUDIT_ARCH[machine]), refuse, (load, 0, 0, 0)]
    program += [(at_least, 0, 1, 0x40000000), refuse]  # The x32 numbers of the same calls.
    for numbers in REFUSED_CALLS.values():
        if (number := numbers[machine]) is not None:
            program += [(equals, 0, 1, number), refuse]
    # A filter can't read clone3's flags. Told that it doesn't exist, libc falls back on clone, for threads only.
    program += [(equals, 0, 1, CLONE3), unknown]
    program += [(equals, 0, 3, CLONE[machine]), (load, 0, 0, 16), (has_bits, 1, 0, 0x10000), refuse, allow]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    return _call(libc.prctl, 22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0


def _call(function: Any, *arguments: int | bytes) -> int:
    return int(function(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)))
