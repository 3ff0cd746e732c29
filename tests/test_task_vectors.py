import copy
from pathlib import Path

import pytest
import safetensors.torch
import torch

import slant
import tiny
from oracles import TEXTS, assert_close, hugging_face, one_by_one
from slant import Ablate, AddTaskVector, Head, SlantError, edited, log_probs
from slant.locate import conditions
from slant.model import checkpoints
from slant.model.state import fingerprint
from slant.model.tokens import encode
from slant.model.weights import layer_weights
from slant.run.scoring import span_log_probs

SHORT = TEXTS[:4]  # within Gemma's window, so packed
LEVEE = ["llama", "qwen2", "gemma2", "gemma3", "olmo"]


@pytest.fixture
def pair(checkpoint, tmp_path):
    return checkpoint("llama"), tiny.save_tuned(checkpoint("llama"), tmp_path / "tuned")


def merged(base, tuned, layers, scale=1.0, keep=lambda name: True):
    """The oracle: plain Hugging Face, with the differences added by name."""
    (model, tokenizer), theirs = hugging_face(base), hugging_face_weights(tuned)
    for name, weight in model.named_parameters():
        if any(f".{layer}." in name for layer in layers) and keep(name):
            weight.data += scale * (theirs[name] - weight.data)
    return model, tokenizer


def hugging_face_weights(folder):
    return tiny.hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).state_dict()


def bits(model):
    tensors = [*model.parameters(), *model.original_model.parameters(), *model.buffers()]
    return [x.detach().flatten().view(torch.uint8).numpy().tobytes() for x in tensors]


@pytest.mark.parametrize("sharded", [False, True], ids=["one file", "shards"])
@pytest.mark.parametrize("architecture", [*LEVEE, "gpt2", "phi3", "bloom"])
def test_equals_a_merge_in_hugging_face_and_undoes_exactly(
    architecture, sharded, checkpoint, tmp_path
):
    base, saving = checkpoint(architecture), {"max_shard_size": "20KB"} if sharded else {}
    tuned = tiny.save_tuned(base, tmp_path / "tuned", torch.bfloat16, **saving)
    assert (len(list(tuned.glob("*.safetensors"))) > 3) == sharded
    model = slant.load(base)
    before, unedited = bits(model), log_probs(model, TEXTS)
    for layers, scale in ([1], 1), ([0, 2], -0.5), ("all", 1):
        oracle = merged(base, tuned, range(3) if layers == "all" else layers, scale)
        with edited(model, AddTaskVector(tuned, layers, scale)):
            for texts in SHORT, SHORT, TEXTS:  # packed, from the stored stream, and past a window
                assert_close(log_probs(model, texts), one_by_one(*oracle, texts))
            assert not torch.allclose(log_probs(model, TEXTS), unedited, rtol=1e-3)
        assert bits(model) == before
    with pytest.raises(KeyboardInterrupt), edited(model, AddTaskVector(tuned, scale=0.3)):
        raise KeyboardInterrupt
    assert bits(model) == before
    assert torch.equal(log_probs(model, TEXTS), unedited)


@pytest.mark.parametrize("architecture", [*LEVEE, "gpt2"])
def test_every_weight_of_a_layer_is_changed_and_is_in_the_cache_key(architecture, checkpoint):
    model, (plain, _) = slant.load(checkpoint(architecture)), hugging_face(checkpoint(architecture))
    weights = layer_weights(model, 1)
    assert set(weights) == {n.partition(".1.")[2] for n, _ in plain.named_parameters()} - {""}
    keys = {fingerprint(model)}
    for weight in weights.values():
        weight.data += 1
        keys.add(fingerprint(model))
    assert len(keys) == 1 + len(weights)


@pytest.mark.parametrize("architecture", ["gpt2", "phi3"])
def test_fused_weights_are_still_edited_after_a_copy_and_a_move(architecture, checkpoint, tmp_path):
    base = checkpoint(architecture)
    tuned = tiny.save_tuned(base, tmp_path / "tuned")
    model = copy.deepcopy(slant.load(base)).to(torch.float64).to(torch.float32)
    before, random = bits(model), torch.get_rng_state()
    with edited(model, AddTaskVector(tuned, [1])):
        assert torch.equal(torch.get_rng_state(), random)
        assert_close(log_probs(model, TEXTS), one_by_one(*merged(base, tuned, [1])))
    assert bits(model) == before


@pytest.mark.parametrize(
    ("architecture", "attention"),
    [
        ("llama", ("self_attn", "input_layernorm")),
        ("gemma3", ("self_attn", "input_layernorm", "post_attention_layernorm")),
        ("gpt2", ("attn", "ln_1")),
    ],
)
def test_attention_or_the_mlp_alone_takes_its_own_norms(
    architecture, attention, checkpoint, tmp_path
):
    base = checkpoint(architecture)
    model, tuned = slant.load(base), tiny.save_tuned(base, tmp_path / "tuned")
    for part in "attention", "mlp":

        def keep(name, part=part):
            return any(f".{module}." in name for module in attention) == (part == "attention")

        with edited(model, AddTaskVector(tuned, [0, 1], part=part)):
            assert_close(log_probs(model, TEXTS), one_by_one(*merged(base, tuned, [0, 1], 1, keep)))


def test_a_scale_of_one_gives_the_tuned_weights_to_the_bit(pair):
    model, theirs = slant.load(pair[0]), hugging_face_weights(pair[1])
    with edited(model, AddTaskVector(pair[1])):
        for name, weight in layer_weights(model, 2).items():
            assert torch.equal(weight, theirs[f"model.layers.2.{name}"])


def test_task_vectors_add_up_and_combine_with_ablation(pair, tmp_path):
    model, other = slant.load(pair[0]), tiny.save_tuned(pair[0], tmp_path / "another one")
    name = "mlp.up_proj.weight"
    base, a, b = (hugging_face_weights(x)[f"model.layers.1.{name}"] for x in (*pair, other))
    with edited(model, AddTaskVector(pair[1], [1]), Ablate([Head(2, 1)])):
        with edited(model, AddTaskVector(other, [1], 0.5)):
            assert_close(layer_weights(model, 1)[name], a + 0.5 * (b - base))
            assert_close(log_probs(model, TEXTS), one_by_one(model, model.tokenizer))
        assert torch.equal(layer_weights(model, 1)[name], a)


def test_noise_has_each_tensors_norm_and_follows_its_seed(pair):
    model, edit = slant.load(pair[0]), AddTaskVector(pair[1], [1])
    base = {name: weight.clone() for name, weight in layer_weights(model, 1).items()}

    def moves(edit):
        with edited(model, edit):
            return [(w - base[name]).flatten() for name, w in layer_weights(model, 1).items()]

    real, noise, again, other = map(
        moves, [edit, *(edit.random_like(model.cfg, seed, len) for seed in (0, 0, 1))]
    )
    assert_close(*(torch.stack([x.norm() for x in each]) for each in (real, noise)))
    assert torch.equal(torch.cat(noise), torch.cat(again))
    for unlike in real, other:
        assert abs(torch.cosine_similarity(torch.cat(noise), torch.cat(unlike), dim=0)) < 0.1


def test_a_read_that_fails_midway_leaves_the_model_as_it_was(pair, monkeypatch):
    model, read = slant.load(pair[0]), checkpoints.Checkpoint.read
    before = bits(model)

    def failing(self, names):
        if ".1.mlp" in names[0]:
            raise OSError("the disk is gone")
        return read(self, names)

    monkeypatch.setattr(checkpoints.Checkpoint, "read", failing)
    with pytest.raises(OSError, match="gone"), edited(model, AddTaskVector(pair[1])):
        pass
    assert bits(model) == before


def test_neither_checkpoint_is_written_to(pair):
    files = [folder / "model.safetensors" for folder in pair]
    before = [file.read_bytes() for file in files]
    with edited(slant.load(pair[0]), AddTaskVector(pair[1], scale=2)):
        assert [file.read_bytes() for file in files] == before


def test_a_checkpoint_with_no_prefix_and_with_buffers_is_read(checkpoint, tmp_path):
    """As the original GPT-2 is saved."""
    base = checkpoint("gpt2")
    tuned = tiny.save_tuned(base, tmp_path / "tuned")
    expected, file = one_by_one(*merged(base, tuned, [1])), tuned / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    tensors = {name.removeprefix("transformer."): x for name, x in tensors.items()}
    file.write_bytes(safetensors.torch.save(tensors | {"h.1.attn.bias": torch.ones(1, 1, 4, 4)}))
    with edited(model := slant.load(base), AddTaskVector(tuned, 1)):
        assert_close(log_probs(model, TEXTS), expected)


@pytest.mark.parametrize(
    ("architecture", "changed", "message"),
    [
        ("qwen2", {}, r"architecture \(model_type\) is llama in the base model and qwen2"),
        ("llama", {"num_hidden_layers": 4, "hidden_size": 64}, "num_hidden_layers is 3 .* and 4"),
        ("llama", {"intermediate_size": 40}, "intermediate_size is 48 .* and 40"),
        ("llama", {"num_key_value_heads": 4}, "num_key_value_heads is 2 .* and 4"),
        ("llama", {"mlp_bias": True}, r"layers.0.mlp.\w+.bias is absent in the base model"),
    ],
)
def test_another_architecture_or_shape_is_refused_at_its_first_difference(
    architecture, changed, message, checkpoint, tmp_path
):
    model = slant.load(checkpoint("llama"))
    edit = AddTaskVector(tiny.save_checkpoint(architecture, tmp_path, **changed), [2])
    with pytest.raises(SlantError, match=message), edited(model, edit):
        pass


def spoil(file):
    tensors = safetensors.torch.load(file.read_bytes())
    tensors["model.layers.2.mlp.up_proj.weight"] *= float("nan")
    file.write_bytes(safetensors.torch.save(tensors))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-100]), "could not be loaded"),
        (lambda file: file.rename(file.with_name("pytorch_model.bin")), "save_pretrained"),
        (lambda file: file.with_name("config.json").unlink(), "no config.json.*merge any adapter"),
        (spoil, "layers.2.mlp.up_proj.weight .* not all finite"),
    ],
)
def test_a_damaged_checkpoint_is_named(pair, damage, message):
    damage(pair[1] / "model.safetensors")
    with (
        pytest.raises(SlantError, match=message),
        edited(slant.load(pair[0]), AddTaskVector(pair[1])),
    ):
        pass


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"layers": [1, 3]}, "Layer 3 is out of range.*0 to 2"),
        ({"layers": [-1]}, "Layer -1 is out of range"),
        ({"layers": "middle"}, "whole numbers"),
        ({"scale": float("nan")}, "finite"),
        ({"part": "attn"}, "Choose from: both, attention, mlp"),
        ({"noise": False}, "seed"),
        ({"layers": torch.tensor(7), "scale": torch.tensor(0.5)}, "Layer 7 is out of range"),
    ],
)
def test_a_bad_argument_is_named(pair, given, message):
    with pytest.raises(SlantError, match=message):
        edited(slant.load(pair[0]), AddTaskVector(pair[1], **given)).__enter__()


def test_folded_weights_and_a_loaded_model_are_refused(pair):
    model = slant.load(pair[0])
    with pytest.raises(SlantError, match="save_pretrained"):
        AddTaskVector(model)
    model.enable_compatibility_mode(disable_warnings=True)
    with pytest.raises(SlantError, match="folded"), edited(model, AddTaskVector(pair[1])):
        pass


def test_a_model_that_also_takes_images_is_edited_as_text_and_installs_nothing(
    tmp_path, monkeypatch
):
    commands = []
    monkeypatch.setattr("subprocess.check_call", commands.append)
    text = tiny.CONFIGS["gemma3"][1] | {"vocab_size": tiny.VOCABULARY, "initializer_range": 0.2}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    vision |= {"num_hidden_layers": 3, "image_size": 16, "patch_size": 4}
    config = tiny.hf.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    base = tmp_path / "base"
    tiny.hf.AutoModelForCausalLM.from_config(config).save_pretrained(base)
    tiny.tokenizer().save_pretrained(base)
    tuned = tiny.save_tuned(base, tmp_path / "tuned")
    with edited(model := slant.load(base), AddTaskVector(tuned, [1])):
        assert_close(log_probs(model, TEXTS), one_by_one(*merged(base, tuned, [1])))
    assert not commands


def test_the_scorecard_judges_it_beside_noise(pair):
    edit = AddTaskVector(pair[1], [1])
    card = slant.scorecard(slant.load(pair[0]), edit, prompts=4, tokens=200, controls=2)
    moved = [card["log perplexity", column].value for column in ("change", "random edit")]
    assert 0 != moved[0] != moved[1] != 0


def test_it_prints_saves_and_loads(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edit = AddTaskVector("tuned", torch.tensor([2, 0]), 0.5, part="mlp", noise=0)
    assert edit.tuned == str(pair[1])
    edit.save("edit.safetensors")
    assert slant.load_edit("edit.safetensors") == edit == eval(repr(edit))
    assert edit != AddTaskVector("tuned", [0, 2], 0.5, part="mlp")
    assert repr(AddTaskVector("a/b", range(4, 9))) == "AddTaskVector('a/b', layers=range(4, 9))"


def test_one_stored_in_format_1_still_opens():
    stored = slant.load_edit(Path(__file__).parent / "stored" / "add-task-vector-1.safetensors")
    assert stored == AddTaskVector("maker/tuned", [1, 2], -0.5, part="mlp", noise=3)


def test_a_sweep_equals_plain_runs_and_skips_the_layers_that_it_shares(checkpoint, tmp_path, work):
    base = tiny.save_checkpoint("llama", tmp_path / "base", num_hidden_layers=6)
    model, tuned = slant.load(base), str(tiny.save_tuned(base, tmp_path / "tuned"))
    spans, counts = encode(model.tokenizer, SHORT), work(model, layer=1)
    sweeps = [conditions.by_layer(tuned, 6, kind=kind) for kind in conditions.BY_LAYER]
    for edits, most in zip([*sweeps, conditions.by_third(tuned, 6)], (3, 2, 7), strict=True):
        counts.clear()
        fast = conditions.sweep(model, edits, lambda m: span_log_probs(m, spans))
        assert len(counts) <= most < len(edits)
        for condition, edit in edits.items():
            with edited(model, edit):
                assert_close(fast[condition], one_by_one(model, model.tokenizer, SHORT))


def test_the_conditions_are_levees():
    edits = conditions.by_third("a/b", 8) | conditions.controls("a/b", 8)
    found = {repr(condition): edit for condition, edit in edits.items()}
    assert [found[f"the {t} third alone"].layers for t in ("first", "middle", "last")] == [
        (0, 1),
        (2, 3, 4),
        (5, 6, 7),
    ]
    assert found["all but the middle third"].layers == (0, 1, 5, 6, 7)
    assert found["all layers"] == AddTaskVector("a/b", "all") != AddTaskVector("a/b")
    assert found["the last third, sign-flipped"] == AddTaskVector("a/b", [5, 6, 7], -1)
    assert found["noise in the first third"] == AddTaskVector("a/b", [0, 1], noise=0)
    cumulative = conditions.by_layer("a/b", 3, kind="cumulative").values()
    assert [edit.layers for edit in cumulative] == [(0,), (0, 1), (0, 1, 2)]


def test_a_changed_checkpoint_does_not_get_the_old_ones_results(pair):
    model, edit = slant.load(pair[0]), AddTaskVector(pair[1], [1])
    spans, found = encode(model.tokenizer, SHORT), []
    for _ in range(2):
        with edited(model, edit):
            found.append(span_log_probs(model, spans))
        tiny.save_tuned(pair[1], pair[1].with_name("new")).joinpath("model.safetensors").replace(
            pair[1] / "model.safetensors"
        )
    assert not torch.allclose(*found, rtol=1e-3)
