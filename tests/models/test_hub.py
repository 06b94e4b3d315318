"""Which files are fetched from the hub, through its real client and a hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import gguf
import huggingface_hub
import numpy as np
import pytest

from redraft.core.errors import InputError
from redraft.models import weights

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).strip("/").split("/")
        api = parts[0] == "api"
        repo, rest = ("/".join(parts[2:4]), parts[4:]) if api else ("/".join(parts[:2]), parts[4:])
        files = self.server.repos.get(repo)
        if files is None:
            return self.reply(404, b"{}")
        if api and rest[:1] == ["tree"]:
            body = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
        elif api:
            body = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        else:
            if self.command == "GET":
                self.server.fetched.append("/".join(rest))
            return self.reply(200, files["/".join(rest)])
        return self.reply(200, json.dumps(body).encode())

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repos, server.fetched = {}, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    api = huggingface_hub.HfApi(endpoint=f"http://127.0.0.1:{server.server_port}", token=False)
    client = SimpleNamespace(
        errors=huggingface_hub.errors,
        list_repo_files=api.list_repo_files,
        hf_hub_download=lambda *names: api.hf_hub_download(*names, cache_dir=tmp_path),
        snapshot_download=lambda name, **options: api.snapshot_download(name, cache_dir=tmp_path, **options),
    )
    monkeypatch.setattr(weights, "hub", client)
    yield server
    server.shutdown()
    server.server_close()


def holding(*names):
    return {name: name.encode() for name in names}


def shards(stem, count):
    return [f"{stem}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


@pytest.mark.parametrize(
    ("others", "wanted"),
    [
        (["m-q2_k.gguf", "m-q3_k_m.gguf", *shards("m-q4_0", 2), *shards("m-q8_0", 3)], shards("m-q4_k_m", 2)),
        (["m-Q2_K.gguf", "mmproj-m-Q4_K_M.gguf"], shards("Q4_0/m-Q4_0", 3)),
        (["m.IQ2_XS.gguf", "m.Q3_K_L.gguf", "m.BF16.gguf", "m.Q6_K.gguf", "imatrix.gguf"], ["m.Q5_K_M.gguf"]),
        (["m-Q4_0_4_4.gguf", shards("m-q4_k_m", 2)[0]], ["m-Q4_0.gguf"]),
        (["m-IQ1_S.gguf", "m-Q2_K.gguf"], ["m-Q3_K_S.gguf"]),
        (["m-q2_k.gguf"], ["model.gguf"]),
    ],
)
def test_the_best_quantization_is_fetched_whole_and_once(hub, others, wanted):
    hub.repos["maker/m-GGUF"] = holding(*others, *wanted)
    hub.repos["maker/m"] = holding("config.json", "model.safetensors")
    first = weights.find("maker/m")
    assert first.read_text() == wanted[0]
    assert all(first.with_name(Path(name).name).is_file() for name in wanted)
    assert weights.find("maker/m") == first
    assert hub.fetched == wanted


def test_naming_any_shard_fetches_them_all_and_a_lost_one_is_fetched_again(hub):
    names = shards("m-q8_0", 3)
    hub.repos["maker/m"] = holding(*names)
    first = weights.find(f"maker/m/{names[1]}")
    assert (first.name, hub.fetched) == (names[0], names)
    first.with_name(names[2]).unlink()
    assert weights.find(f"maker/m/{names[1]}").with_name(names[2]).is_file()


LLAMA = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]}}',
    "tokenizer_config.json": b"{}",
    "model.safetensors": b"gigabytes",
}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (LLAMA | {"config.json": b'{"model_type": "qwen2"}'}, "'qwen2'"),
        (LLAMA | {"config.json": b'{"model_type": "smollm3", "no_rope_layers": [1, 0]}'}, "plain attention"),
        (LLAMA | {"config.json": b'{"model_type": "llama", "rope_parameters": {"rope_type": "yarn"}}'}, "plain"),
        (LLAMA | {"tokenizer.json": b'{"pre_tokenizer": {"type": "Metaspace"}}'}, "tokenizers"),
        (LLAMA, "no chat template"),
        (holding("config.json", "pytorch_model.bin"), "neither"),
    ],
)
def test_a_checkpoint_that_cannot_be_converted_is_refused_before_its_weights_come(hub, files, message):
    hub.repos["maker/m"] = files
    with pytest.raises(InputError, match=message):
        weights.find("maker/m")
    assert all(name.endswith(".json") for name in hub.fetched)


def write_shards(value):
    writer = gguf.GGUFWriter("m.gguf", "llama", split_max_tensors=1, small_first_shard=True)
    for name in ("a", "b"):
        writer.add_tensor(name, np.full((8, 8), value, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_shards_are_told_apart_by_their_tensors_and_a_missing_one_is_named():
    names, hashes = shards("m", 3), set()
    for value in (1, 2):
        write_shards(value)
        hashes.add(weights.fingerprint(weights.find(names[1])))
    assert len(hashes) == 2
    Path(names[2]).unlink()
    with pytest.raises(InputError, match=f"{names[2]} is not beside it"):
        weights.find(names[0])
