import json
from pathlib import Path

import gguf
import numpy as np
import pytest

import redraft

RUN = ["run", "constrained", "--input", "concepts=dog, ball", "--model"]


def write_gguf(path, value):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("weights", np.full((64, 64), value, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_missing_weights(cli):
    result = cli(*RUN, "local:models/none.gguf")
    assert (result.status, "no such file" in result.err) == (2, True)


@pytest.mark.parametrize("keep", [0, 3, 40, 5000])
def test_weights_cut_short(cli, keep):
    write_gguf("whole.gguf", 1)
    Path("cut.gguf").write_bytes(Path("whole.gguf").read_bytes()[:keep])
    result = cli(*RUN, "local:cut.gguf")
    assert (result.status, "cut.gguf is not a whole GGUF file" in result.err) == (2, True)


def test_weights_that_llama_cpp_cannot_load(cli):
    write_gguf("odd.gguf", 1)
    result = cli(*RUN, "local:odd.gguf")
    assert (result.status, "could not load odd.gguf" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("config", "message"), [({"model_type": "bert"}, "Name a GGUF"), ({"model_type": "llama"}, "incomplete")]
)
def test_a_checkpoint_that_cannot_be_converted(cli, config, message):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    result = cli(*RUN, "local:model")
    assert (result.status, message in result.err) == (2, True)


def test_other_weights_under_the_same_name_never_share_answers():
    sources = []
    for value in (1, 2):
        write_gguf("model.gguf", value)
        sources.append(redraft.connect("local:model.gguf").source())
    assert sources[0] != sources[1]
