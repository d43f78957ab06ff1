"""A program that turns SVG on stdin into PNG on stdout, within limits that the kernel enforces."""

import resource
import sys
from contextlib import suppress
from importlib import import_module

_MEMORY_BYTES = 2**31

if __name__ == "__main__":
    pixels, seconds, if_unreadable = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    draw, svg = import_module("resvg_py").svg_to_bytes, sys.stdin.buffer.read().decode()
    try:
        png = draw(
            svg, background="white", skip_system_fonts=True, width=pixels, height=pixels, dpi=96
        )
    except BaseException:  # A panic in Rust is no Exception.
        sys.exit(if_unreadable)
    sys.stdout.buffer.write(bytes(png))
