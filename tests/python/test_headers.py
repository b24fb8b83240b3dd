"""What the package repeats of the C headers is what they say."""

import ctypes
import re
import subprocess
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

from command import BUILD, ROOT
from weft import _command_module, _library, _options

HEADERS = "".join(path.read_text() for path in sorted((ROOT / "include/weft").glob("*.h")))
CODE = re.sub(r"/\*.*?\*/", "", HEADERS, flags=re.DOTALL)
STRUCTS = {
    "weft_strings": _library.Strings,
    "weft_numbers": _library.Numbers,
    "weft_parallel": _library.Parallel,
    "DLDevice": _library.DLDevice,
    "DLDataType": _library.DLDataType,
    "DLTensor": _library.DLTensor,
    "weft_named_tensor": _library.NamedTensor,
    "weft_tensors": _library.Tensors,
    "weft_job_options": _library.JobOptions,
    "weft_model_options": _library.ModelOptions,
    "weft_command_outcome": _command_module._Outcome,
}


def test_structs_have_the_layouts_that_the_compiler_gives():
    lines = ['#include "launch/module/command.c"', '#include "weft/model.h"']
    for name, struct in STRUCTS.items():
        claims = [f"sizeof({name}) == {ctypes.sizeof(struct)}"]
        for field, kind in struct._fields_:
            member = f"(({name} *)0)->{field}"
            claims += [
                f"offsetof({name}, {field}) == {getattr(struct, field).offset}",
                f"sizeof({member}) == {ctypes.sizeof(kind)}",
                f"_Generic({member}, double: 1, default: 0) == {int(kind is ctypes.c_double)}",
            ]
        lines += [f'_Static_assert({claim}, "");' for claim in claims]
    Path("layouts.c").write_text("\n".join(lines))
    commands = (BUILD / "compile_commands.json").read_text()
    compiler = re.search(r'"command": "(\S+) (.*module/command\.c)"', commands)
    folders = re.findall(r"-I\S+|-isystem \S+", compiler[2])
    subprocess.run(
        [compiler[1], "-fsyntax-only", *" ".join(folders).split(), "layouts.c"], check=True
    )


def test_functions_have_as_many_arguments_as_declared():
    for name, (_, *arguments) in _library._FUNCTIONS.items():
        declared = re.search(rf"WEFT_API [^;(]*\b{name}\(([^)]*)\);", CODE)[1]
        assert len(arguments) == (0 if declared == "void" else declared.count(",") + 1), name


def test_every_option_of_a_model_has_a_keyword():
    fields = {field for field, _ in _library.ModelOptions._fields_}
    by_keyword = {_options._FIELD_OF.get(flag, flag) for flag in _options._FLAGS}
    otherwise = {
        "size",
        "path",
        "bytes",
        "byte_count",
        "inference_only",
        "stream",
        "chooses_mesh",
        "beta1",
        "beta2",
    }
    assert fields - otherwise == by_keyword - {"betas"}


@pytest.mark.parametrize("flag", [*get_type_hints(_options.ModelFlags)])
def test_keywords_and_choices_are_the_commands(flag):
    table = (ROOT / "launch/flags.c").read_text()
    value = re.search(rf'{{"{flag.replace("_", "-")}", "([^"]*)"', table)
    assert value or flag in ("shared", "outputs")
    if get_origin(kind := _options._FLAGS[flag]) is Literal:
        assert "|".join(get_args(kind)) == value[1]
    if flag == "loss":
        assert "|".join(_options.LOSSES) == value[1]
