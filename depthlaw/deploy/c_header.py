"""Wraps a TFLite file as a header for C and C++, with all that TFLite Micro must be told about it."""

import re
from collections.abc import Sequence

from depthlaw.deploy.tflite import TfliteModel
from depthlaw.deploy.tflite_schema import operators_in
from depthlaw.model.layered import LayeredNetwork
from depthlaw.support.outputs import MODEL_MARK

BYTES_IN_A_LINE = 24


def _literal(text: str) -> str:
    """Returns text as a C string in UTF-8. Octal escapes end after three digits, where hexadecimal ones run on."""
    escaped = re.sub(rb"[^\w .,+-]", lambda found: b"\\%03o" % found[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def as_header(content: bytes, stem: str, network: LayeredNetwork, classes: Sequence[str]) -> str:
    """Every name starts with the file's `stem`, so that one program can have several models."""
    assert network.footprint
    name = re.sub(r"^(?![a-z])", "model_", re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_")).strip("_")
    macro, model, operators = name.upper(), TfliteModel(content), operators_in(content)
    calls = ", \\\n".join(f"   (resolver).Add{each.title().replace('_', '')}()" for each in operators).lstrip()
    colours = "RGB" if network.inputs == 3 else "grey"
    lines = (content[at : at + BYTES_IN_A_LINE] for at in range(0, len(content), BYTES_IN_A_LINE))
    data = "\n".join("  " + "".join(f"{byte}," for byte in line) for line in lines)
    return f"""\
/* {MODEL_MARK}: a full-int8 model for TFLite Micro. Include this file in one source file. */
#ifndef {macro}_H_
#define {macro}_H_

#ifndef __cplusplus
#include <stdalign.h>
#endif

/* The input is int8 [1, SIDE, SIDE, CHANNELS], in {colours}. Each value is a pixel's byte less 128. */
#define {macro}_SIDE {network.grid}
#define {macro}_CHANNELS {network.inputs}

/* The output is an int8 for each class. The largest wins, and (output - ZERO_POINT) * SCALE is its logit. */
#define {macro}_CLASS_COUNT {len(classes)}
#define {macro}_OUTPUT_ZERO_POINT ({model.logit_zero_point})
#define {macro}_OUTPUT_SCALE {model.logit_scale:.8e}f
static const char *const {name}_class_names[{macro}_CLASS_COUNT] = {{{", ".join(map(_literal, classes))}}};

/* The arena must start on a multiple of 16 bytes. */
#define {macro}_ARENA_BYTES {network.footprint.ram}

/* Call this on a tflite::MicroMutableOpResolver<{macro}_OPERATOR_COUNT>. */
#define {macro}_OPERATOR_COUNT {len(operators)}
#define {macro}_ADD_OPERATORS(resolver) \\
  ({calls})

#define {macro}_BYTES {len(content)}
alignas(16) static const unsigned char {name}_bytes[{macro}_BYTES] = {{
{data}
}};

#endif
"""
