"""A clock and a disk that only the installation under test sees. The machine's own never change."""

import os
import shutil
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

CLOCK_VARIABLES = ("LD_PRELOAD", "CLOCK_OFFSET_FILE")


class UnavailableError(Exception):
    """A privilege or a program that a scenario needs is missing."""


class PrivateClock:
    """The wall clock of the processes that are started with `environment`."""

    def __init__(self):
        if sys.platform != "linux" or not shutil.which("cc"):
            raise UnavailableError("needs Linux and a C compiler (cc)")
        # Postgres may run as another user, who must be able to read both files.
        self._directory = Path(tempfile.mkdtemp(prefix="lojaviva-clock-"))
        library, self._offset_file = self._directory / "offset.so", self._directory / "offset"
        source = Path(__file__).with_name("clock_offset.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, source], check=True)
        self._offset_file.write_bytes(bytes(8))
        for path in (self._directory, library, self._offset_file):
            path.chmod(0o755)
        self.environment = dict(zip(CLOCK_VARIABLES, (library, self._offset_file), strict=True))

    def set_offset(self, seconds):
        with self._offset_file.open("r+b") as file:  # truncating a mapped file would raise SIGBUS
            file.write(struct.pack("q", seconds))

    def close(self):
        shutil.rmtree(self._directory)


class PrivateDisk:
    """A tmpfs at `path`, in a mount namespace that ends with this process and its children.

    Create it before any thread that must see it. It takes only the memory of its contents.
    """

    SIZE_BYTES = 8 * 2**30
    _MAX_FILLER_BYTES = 2**20

    def __init__(self, path):
        self.path, self._filler = path, path / "filler"
        try:
            os.unshare(os.CLONE_NEWNS)
        except AttributeError, PermissionError:
            raise UnavailableError("needs Linux and the privilege to mount a tmpfs") from None
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        path.mkdir(parents=True)
        options = f"size={self.SIZE_BYTES},mode=0700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)

    def set_free_bytes(self, free_bytes):
        self._resize(shutil.disk_usage(self.path).used + free_bytes)

    def fill(self):
        """Leave no free block, and return whether a write has failed with ENOSPC."""
        with suppress(subprocess.CalledProcessError):  # the contents outgrew the requested size
            self.set_free_bytes(self._MAX_FILLER_BYTES // 16)
        try:
            with self._filler.open("ab") as file:
                file.write(bytes(self._MAX_FILLER_BYTES))
        except OSError:
            return shutil.disk_usage(self.path).free == 0
        return False

    def restore(self):
        self._resize(self.SIZE_BYTES)
        self._filler.unlink(missing_ok=True)

    def close(self):
        """Unmount the disk, and keep only its logs."""
        logs = {path: path.read_bytes() for path in self.path.glob("*.log")}
        subprocess.run(["umount", "--lazy", self.path], check=True)
        for path, contents in logs.items():
            path.write_bytes(contents)

    def _resize(self, size_bytes):
        command = ["mount", "-o", f"remount,size={size_bytes}", self.path]
        subprocess.run(command, check=True, capture_output=True)
