"""Reads a job's result, and writes its output `picture` of RGBA words as a PNG file.

wavegate run mandelbrot.json | python3 to_png.py mandelbrot.png
"""

import json
import struct
import sys
import zlib
from pathlib import Path


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


picture = json.load(sys.stdin)["outputs"]["picture"]
(height, width), words = picture["shape"], picture["data"]
starts = range(0, len(words), width)
rows = b"".join(struct.pack(f"<x{width}I", *words[at : at + width]) for at in starts)
header = chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, 8, 6))
body = chunk(b"IDAT", zlib.compress(rows))
Path(sys.argv[1]).write_bytes(b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b""))
