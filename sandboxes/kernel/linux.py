"""The system calls that the standard library lacks.

They are made by hand because the worker runs in any image that has Python, where no package can be counted on.
"""

import ctypes
import mmap
import os
import signal
import struct
from collections.abc import Callable

MACHINES = ("x86_64", "aarch64")

# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bind": (49, 200), "bpf": (321, 280), "capset": (126, 91), "chmod": (90, None),
    "chown": (92, None), "clone": (56, 220), "close": (3, 57), "connect": (42, 203), "epoll_pwait2": (441, 441),
    "faccessat2": (439, 439), "fallocate": (285, 47), "fanotify_init": (300, 262), "fchmod": (91, 52),
    "fchmodat": (268, 53), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25), "fork": (57, None),
    "fremovexattr": (199, 16), "fsetxattr": (190, 7), "futimesat": (261, None), "getxattr": (191, 8),
    "inotify_init": (253, None), "inotify_init1": (294, 26), "io_setup": (206, 0), "ioctl": (16, 29),
    "ioprio_set": (251, 30), "kcmp": (312, 272), "keyctl": (250, 219), "kill": (62, 129),
    "landlock_add_rule": (445, 445), "landlock_create_ruleset": (444, 444), "landlock_restrict_self": (446, 446),
    "lchown": (94, None), "lgetxattr": (192, 9), "listxattr": (194, 11), "llistxattr": (195, 12),
    "lremovexattr": (198, 15), "lsetxattr": (189, 6), "memfd_create": (319, 279), "migrate_pages": (256, 238),
    "move_pages": (279, 239), "mq_open": (240, 180), "mq_unlink": (241, 181), "msgctl": (71, 187),
    "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189), "name_to_handle_at": (303, 264), "openat": (257, 56),
    "perf_event_open": (298, 241), "pidfd_send_signal": (424, 424), "prctl": (157, 167), "prlimit64": (302, 261),
    "process_vm_readv": (310, 270), "process_vm_writev": (311, 271), "ptrace": (101, 117), "quotactl": (179, 60),
    "removexattr": (197, 14), "request_key": (249, 218), "rt_sigaction": (13, 134), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "sched_setaffinity": (203, 122), "sched_setattr": (314, 274),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "seccomp": (317, 277), "semctl": (66, 191),
    "semget": (64, 190), "semop": (65, 193), "semtimedop": (220, 192), "setns": (308, 268), "setpgid": (109, 154),
    "setpriority": (141, 140), "setsid": (112, 157), "setxattr": (188, 5), "shmat": (30, 196), "shmctl": (31, 195),
    "shmget": (29, 194), "socket": (41, 198), "socketpair": (53, 199), "sync": (162, 81), "syncfs": (306, 267),
    "syslog": (103, 116), "tgkill": (234, 131), "timer_create": (222, 107), "tkill": (200, 130),
    "unshare": (272, 97), "userfaultfd": (323, 282), "utime": (132, None), "utimensat": (280, 88),
    "utimes": (235, None), "vfork": (58, None),
}
# fmt: on
_COLUMN = int(os.uname().machine == "aarch64")
NUMBERS = {name: number for name, both in _NUMBERS.items() if (number := both[_COLUMN]) is not None}
AUDIT_ARCH = (0xC000003E, 0xC00000B7)[_COLUMN]

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
_CLONE_PARENT = 0x8000
_MADV_COLLAPSE = 25
_NO_CAPABILITIES = struct.pack("Ii", 0x20080522, 0), bytes(24)

# A PyDLL holds the GIL through a call, as `clone` needs.
libc = ctypes.PyDLL(None, use_errno=True)
_syscall = libc.syscall
_syscall.restype = ctypes.c_long
_before_fork, _in_parent, _in_child = (
    ctypes.pythonapi[f"PyOS_{name}"] for name in ("BeforeFork", "AfterFork_Parent", "AfterFork_Child")
)

# The C library keeps the thread's id somewhere in its control block, and only its own `fork` updates that. Of the
# places that hold our id now, the right one is that which still does so after the worker's first, ordinary fork.
libc.pthread_self.restype = ctypes.c_void_p
_control_block = (ctypes.c_int * 256).from_address(libc.pthread_self())
_id_places = [index for index, value in enumerate(_control_block) if value == os.getpid()]


def syscall(name: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = _syscall(ctypes.c_long(NUMBERS[name]), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int) -> None:
    syscall("prctl", option, value, 0, 0, 0)


def use_huge_pages() -> None:
    """Ask for this process's heap to be moved into huge pages, which a fork and an exit handle in batches.

    It is only advice: before Linux 6.1, or with no huge page free, the heap stays as it is.
    """
    with open("/proc/self/maps") as maps:
        regions = [line.split() for line in maps]
    for addresses, rights, _, _, _, *name in regions:
        if rights == "rw-p" and name in ([], ["[heap]"]):
            start, end = (int(address, 16) for address in addresses.split("-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def sibling_forker() -> Callable[[], int]:
    """A function like `os.fork`, whose copy is a child of our parent.

    So every interpreter is the supervisor's own child, which it can give a process group and wait for, and no cell
    ever sees a fork among its children.
    """
    if (pid := _clone_sibling()) == 0:
        os._exit(0)
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        return _clone_sibling
    return _fork_twice  # gVisor ignores the flag that asks for a sibling.


def _fork_twice() -> int:
    """Make an orphan, for the supervisor to adopt."""
    with mmap.mmap(-1, 4) as shared:
        if middle := os.fork():
            os.waitpid(middle, 0)
            return int.from_bytes(shared[:], "big") or -1
        pid = -1
        try:
            if pid := os.fork():
                shared[:] = pid.to_bytes(4, "big")
        finally:
            if pid:
                os._exit(0)
    return 0


def _clone_sibling() -> int:
    parent = os.getpid()
    _before_fork()
    try:
        pid = syscall("clone", _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0)
    finally:
        if os.getpid() == parent:
            _in_parent()
    if pid == 0:
        for index in _id_places:
            if _control_block[index] == parent:
                _control_block[index] = os.getpid()
        _in_child()
    return pid


def drop_privileges(uid: int | None) -> None:
    """Give up every capability for good, and become the user `uid` if there is one."""
    if uid is not None:
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        prctl(PR_SET_DUMPABLE, 1)  # Otherwise /proc/self would be root's.
    syscall("capset", *_NO_CAPABILITIES)
