"""Jobs that are stopped, and the file of finished layers that they leave."""

import signal
import struct
from pathlib import Path

from processes import stopped_at

ALIGNMENT = 64


def stop_before_the_check(output, *arguments):
    """Interrupts `quantize run` once all its layers are finished."""
    with stopped_at(f"*.ptq-*/{output}*", "run", *arguments) as job:
        job.send_signal(signal.SIGINT)
    assert job.returncode == -signal.SIGINT, job.complaints


def finished_layers(output):
    """The place and the size of each, in their order. Float weights lie between them."""
    content, layers, at = Path(f"{output}.resume/weights").read_bytes(), [], 0
    while at + ALIGNMENT <= len(content):
        size, _, flag, rest = struct.unpack_from("<16xQdQ24s", content, at)
        if ALIGNMENT < size <= len(content) - at and flag < 2 and not any(rest):
            layers.append((at, size))
            at += size - 1
        at += ALIGNMENT - at % ALIGNMENT
    return layers


def damage(output, places):
    """Changes one bit of the file at each."""
    path = Path(f"{output}.resume/weights")
    content = bytearray(path.read_bytes())
    for at in places:
        content[at] ^= 1
    path.write_bytes(content)
