"""Swap, scarce memory, and slow or stacked disks, all made inside the guest."""

import base64
import shlex
import struct
import subprocess
import tempfile
import zlib
from contextlib import contextmanager

MIB = 1 << 20
CGROUPS = "/sys/fs/cgroup"
NULL_DISKS = "/sys/kernel/config/nullb"
SHARED, APART = "/mnt/lab-shared", "/mnt/lab-apart"
PARTITIONS = ((1, 1200), (1201, 200))  # where each starts, and its size, in MiB

UNPACK = """
import base64, os, sys, zlib
data, disk = zlib.decompress(base64.b64decode(sys.stdin.read())), os.open(sys.argv[1], os.O_WRONLY)
for at in range(0, len(data), 4104):
    os.pwrite(disk, data[at + 8 : at + 4104], int.from_bytes(data[at : at + 8], "big"))
os.fsync(disk)
"""
# The guest has no dmsetup. The calls create a device, load its table, resume it and remove it.
MAPPER = """
import fcntl, os, struct, sys
name, *table = (word.encode() for word in sys.argv[1:])
def call(number, uuid=b"", target=b""):
    fields = (4, 0, 0, 312 + len(target), 312, bool(target), name, uuid)
    data = bytearray(struct.pack("6I24x128s136s", *fields) + target)
    fcntl.ioctl(os.open("/dev/mapper/control", os.O_RDWR), 0xC138FD00 + number, data)
    return struct.unpack_from("Q", data, 40)[0]
if table:
    device = call(3, table[0])
    call(9, target=struct.pack("QQ8x16s256s", 0, 32768, *table[1:]))
    call(6)
    print(f"{os.major(device)}:{os.minor(device)}")
else:
    call(4)
"""


def python(script, *arguments):
    return shlex.join(["python3", "-IS", "-c", script, *map(str, arguments)])


@contextmanager
def swap(guest):
    guest.sh(
        "modprobe zram; echo 1G >/sys/block/zram0/disksize; mkswap -q /dev/zram0; swapon /dev/zram0"
    )
    try:
        yield
    finally:
        guest.sh("swapoff /dev/zram0; udevadm settle; echo 1 >/sys/block/zram0/reset")


@contextmanager
def little_memory(guest):
    """Puts most of the RAM out of reach, and yields the bytes that are left."""
    try:
        guest.sh("sync; echo 3 >/proc/sys/vm/drop_caches; echo 1400 >/proc/sys/vm/nr_hugepages")
        total, taken = guest.sh("grep -E '^(MemTotal|Hugetlb)' /proc/meminfo").stdout.split()[1::3]
        yield (int(total) - int(taken)) << 10
    finally:
        guest.sh("echo 0 >/proc/sys/vm/nr_hugepages")


@contextmanager
def disk(guest, megabytes_a_second=0):
    """Plugs in /dev/labdisk, which has no scheduler, like an NVMe disk. Yields its number."""
    # The driver hands out its bandwidth 50 times a second, and a request must fit in one turn.
    values = {"size": 1402, "memory_backed": 1, "max_sectors": 128, "mbps": megabytes_a_second}
    number = guest.sh(
        "modprobe null_blk nr_devices=0\n"
        f"[[ -d {NULL_DISKS} ]] || mount -t configfs none /sys/kernel/config\n"
        f"mkdir {NULL_DISKS}/labdisk; cd {NULL_DISKS}/labdisk\n"
        + "".join(f"echo {value} >{name}\n" for name, value in values.items())
        + "echo 1 >power; echo none >/sys/block/labdisk/queue/scheduler; cat /sys/block/labdisk/dev"
    ).stdout.strip()
    try:
        yield number
    finally:
        guest.sh(f"echo 0 >{NULL_DISKS}/labdisk/power; rmdir {NULL_DISKS}/labdisk")


@contextmanager
def mapped(guest, name, uuid, kind, table):
    """A device of 16 MiB from the device mapper. Yields its number."""
    number = guest.sh(f"modprobe -a dm-mod dm-crypt; {python(MAPPER, name, uuid, kind, table)}")
    try:
        yield number.stdout.strip()
    finally:
        guest.sh(f"udevadm settle; {python(MAPPER, name)}")


@contextmanager
def two_file_systems(guest):
    """Mounts two ext4 partitions of /dev/labdisk, at SHARED and APART."""
    guest.sh(python(UNPACK, "/dev/labdisk"), input=_image())
    guest.sh(
        f"udevadm settle; partx --update /dev/labdisk; mkdir -p {SHARED} {APART}\n"
        f"mount /dev/labdisk1 {SHARED}; mount /dev/labdisk2 {APART}"
    )
    try:
        yield
    finally:
        guest.sh(f"umount {SHARED} {APART}")


def _image():
    """The blocks that are not zero, each after its offset. The guest has no mkfs."""
    rows = (struct.pack("<4xB3xII", 0x83, at * 2048, size * 2048) for at, size in PARTITIONS)
    with tempfile.NamedTemporaryFile() as image:
        image.write(bytes(446) + b"".join(rows).ljust(64, b"\0") + b"\x55\xaa")
        image.truncate(sum(PARTITIONS[-1]) * MIB)
        image.flush()
        for at, size in PARTITIONS:
            options = f"offset={at * MIB},lazy_itable_init=0,nodiscard"
            words = ["-q", "-F", "-b", "4096", "-E", options, image.name, f"{size}M"]
            subprocess.run(["/sbin/mkfs.ext4", *words], check=True, stdin=subprocess.DEVNULL)
        image.seek(0)
        blocks, zeros = enumerate(iter(lambda: image.read(4096), b"")), bytes(4096)
        data = b"".join((n * 4096).to_bytes(8, "big") + b for n, b in blocks if b != zeros)
    return base64.b64encode(zlib.compress(data)).decode()
