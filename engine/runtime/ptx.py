"""Builds a program, with a detour for the instructions that NVIDIA's OpenCL compiler refuses.

It compiles for `sm_90`, and `wgmma` needs `sm_90a`. Its binaries are PTX text, so those instructions pass through it
as comments, and the program is then built again from the text with the comments woken and the target changed.
"""

import re

import pyopencl as cl

from engine.codegen.gpu.primitives import DORMANT


def build(context: cl.Context, source: str, options: list[str]) -> cl.Program:
    program: cl.Program = cl.Program(context, source).build(options)
    if DORMANT in source:
        text = re.sub(rb"\.target sm_90\b", b".target sm_90a", program.binaries[0]).replace(DORMANT.encode(), b"")
        program = cl.Program(context, context.devices, [text]).build(options)
    return program
