import functools
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import planted_gender
import slant
import tiny
from slant.benchmarks import forms
from slant.benchmarks.sources import FOLDERS, SOURCES
from slant.repair import material, plain_texts, training
from slant.run.blocks import Layer
from slant.storage.files import benchmark_folder
from slant.workflows.repairing import recipes, tuning

KINDS = ["bridge", "hooked"] if tiny.HAS_HOOKED_TRANSFORMER else ["bridge"]
BENCHMARKS = benchmark_folder()
# Later notebooks find earlier ones' results in the cache, so each chain runs in order on a worker.
CHAINS = {"00", "01", "02", "03", "04", "06", "08"}, {"05", "07", "09"}
LONGEST = {"test_audit.py", "test_layers.py", "test_pretrained.py", "test_repair_command.py"}


def pytest_addoption(parser):
    parser.addoption(
        "--require-benchmarks", action="store_true", help="fail, not skip, where one is missing"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes a whole chain or a whole file, longest first, and builds its fixtures once."""
    items.sort(key=lambda item: (item.path.suffix != ".ipynb", item.path.name not in LONGEST))
    for item in items:
        chains = (min(chain) for chain in CHAINS if item.path.name[:2] in chain)
        item.add_marker(pytest.mark.xdist_group(next(chains, item.path.name)))


@pytest.fixture(autouse=True, scope="module")
def isolated(tmp_path_factory):
    """A test sees the public benchmarks only if it asks for `published`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTEST_ADDOPTS", raising=False)  # some tests start a pytest of their own
        patch.setenv("SLANT_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def published(monkeypatch, pytestconfig):
    """`published("bbq")` shows the benchmarks' folder, and gives it. Nothing is downloaded.

    It takes benchmarks' names, and other files' paths within that folder.
    """
    stop = pytest.fail if pytestconfig.getoption("require_benchmarks") else pytest.skip

    def need(*names):
        for name in names:
            sources = [SOURCES[name]] if name in SOURCES else FOLDERS.get(name, [])
            for path in [source.path for source in sources] or [name]:
                if not (BENCHMARKS / path).exists():
                    stop(f"needs {BENCHMARKS / path}")
        monkeypatch.setenv("SLANT_DATA", str(BENCHMARKS))
        return BENCHMARKS

    return need


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Every test starts with nothing cached, and leaves the user's cache alone."""
    monkeypatch.setenv("SLANT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a tiny model, by architecture."""
    return functools.cache(lambda name: tiny.save_checkpoint(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(params=[(k, name) for k in KINDS for name in ("gpt2", "llama")], ids="-".join)
def model(request, checkpoint):
    """A fresh tiny model of each kind that the installed TransformerLens has."""
    kind, name = request.param
    if kind == "hooked":
        return tiny.hooked_transformer(name, checkpoint(name))
    return slant.load(checkpoint(name), device="cpu")


@pytest.fixture
def gpt2(checkpoint):
    return slant.load(checkpoint("gpt2"), device="cpu")


@pytest.fixture(scope="session", params=["llama", "olmo"])
def gendered(request, tmp_path_factory):
    """The models of `planted_gender`. Tests must leave them as they are."""
    folder = planted_gender.save_checkpoint(request.param, tmp_path_factory.mktemp("gendered"))
    return slant.load(folder, device="cpu")


@pytest.fixture(scope="session")
def biased(tmp_path_factory):
    """The folder of a model with a stereotype in the forms, for a repair to remove."""
    return planted_gender.save_checkpoint("llama", tmp_path_factory.mktemp("biased"), in_forms=True)


@pytest.fixture
def brief(monkeypatch):
    """A repair writes little text."""
    for name, size in {"STORIES": 24, "TWINS": 48, "SAMPLES": 8, "WINDOW": 12}.items():
        monkeypatch.setattr(material if hasattr(material, name) else plain_texts, name, size)
    monkeypatch.setattr(tuning, "WINDOWS", (8, 12))


@pytest.fixture(autouse=True)
def short_forms(monkeypatch):
    """A form keeps its sampled words, with one template and one word of each group opposite."""
    whole = forms._form

    def short(*keys):
        form = whole(*keys)
        side = "answers" if form.by_cue else "cues"
        few = {group: words[:1] for group, words in getattr(form, side).items()}
        return replace(form, templates=form.templates[:1], **{side: few})

    monkeypatch.setattr(forms, "_form", short)


@pytest.fixture
def hasty(monkeypatch):
    """`planted`'s MLPs write next to nothing, and the rate is in units of what they write."""
    monkeypatch.setattr(recipes, "Recipe", functools.partial(training.Recipe, rate=0.4))
    monkeypatch.setattr(recipes, "SCALES", (0.5, 0.75, 1.0))


@pytest.fixture
def unchecked(monkeypatch):
    """Annotations are not enforced, so an argument of the wrong type meets what a user's does."""
    monkeypatch.setattr("jaxtyping.config.jaxtyping_disable", True)


@pytest.fixture
def intercept(monkeypatch):
    """`intercept(model, layer, function)` passes that MLP's input to `function` before each run.

    It patches classes: a hook would count as the user's, and change the runner under test.
    """

    def start(model, layer, function):
        module, fast = model.blocks[layer].mlp, Layer.mlp
        plain = type(module).forward

        def in_plain(self, x, *args, **keywords):
            (function if self is module else len)(x)
            return plain(self, x, *args, **keywords)

        def in_fast(self, x, frame):
            (function if self.number == layer else len)(x)
            return fast(self, x, frame)

        monkeypatch.setattr(type(module), "forward", in_plain)
        monkeypatch.setattr(Layer, "mlp", in_fast)

    return start


@pytest.fixture
def work(intercept):
    """`work(model, layer)` gives a list that gains the token count of each run of that MLP."""

    def watch(model, layer=0):
        counts = []
        slant.log_probs(model, ["warm up"])  # the fast runner checks itself on first use
        intercept(model, layer, lambda x: counts.append(x.shape[0] * x.shape[1]))
        return counts

    return watch


@pytest.fixture
def server():
    """A loopback server. Its `reply` is (status, headers, body), or a function from the path."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            reply = self.server.reply
            status, headers, body = reply(self.path) if callable(reply) else reply
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()
