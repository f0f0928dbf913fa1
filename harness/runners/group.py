"""A process with all its descendants, for which the standard library has no portable call."""

import sys

if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import DWORD, HANDLE

    _KERNEL = ctypes.WinDLL("kernel32")
    _KERNEL.CreateJobObjectW.restype = _KERNEL.OpenProcess.restype = HANDLE
    _TO_ASSIGN = 0x0100 | 0x0001  # PROCESS_SET_QUOTA and PROCESS_TERMINATE
    _EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", DWORD),
            ("sizes", ctypes.c_size_t * 4),
            ("classes", DWORD * 2),
            ("transfers", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    class Group:
        """A job object, which descendants join by themselves. It ends with this process too."""

        def __init__(self, pid: int) -> None:
            self._job = HANDLE(_KERNEL.CreateJobObjectW(None, None))
            limits = _Limits(flags=_KILL_ON_CLOSE)
            _KERNEL.SetInformationJobObject(
                self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
            )
            process = HANDLE(_KERNEL.OpenProcess(_TO_ASSIGN, False, pid))
            _KERNEL.AssignProcessToJobObject(self._job, process)
            _KERNEL.CloseHandle(process)

        def kill(self) -> None:
            job, self._job = self._job, HANDLE()
            if job:
                _KERNEL.CloseHandle(job)

else:
    import os
    import signal
    from contextlib import suppress

    class Group:
        """That of a process which was started in a session of its own."""

        def __init__(self, pid: int) -> None:
            self._pid = pid

        def kill(self) -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
