"""Help, imports and the demo, with a fresh interpreter where that matters."""

import csv
import json
import subprocess
import sys

import pytest

import sibe_jax
from sibe_jax.bin.sibe import NAMES, main


def python(code, folder):
    """What `code` printed, and the packages that it imported."""
    code += "\nimport sys; print(*{name.split('.')[0] for name in sys.modules})"
    process = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    *lines, packages = process.stdout.splitlines()
    return "\n".join(lines), set(packages.split())


@pytest.mark.parametrize("name", NAMES)
def test_help_shows_flags_and_an_example(name, capsys):
    main([name, "--help"])
    shown = capsys.readouterr().out
    assert f"Example: sibe {name}" in shown and "\n  --" in shown
    module = subprocess.run([sys.executable, "-m", f"sibe_jax.bin.{name}", "--help"], capture_output=True)
    assert (module.returncode, module.stdout.decode()) == (0, shown)


def test_help_imports_nothing_slow(tmp_path):
    code = "from sibe_jax.bin.sibe import NAMES, main\nmain([])\nfor name in NAMES: main([name, '--help'])"
    shown, packages = python(code, tmp_path)
    assert all(f"  sibe {name} " in shown for name in NAMES)
    assert not packages & {"jax", "sklearn", "transformers"}


def test_no_module_imports_torch(tmp_path):
    code = (
        "import importlib, pkgutil, sibe_jax\n"
        "for module in pkgutil.walk_packages(sibe_jax.__path__, 'sibe_jax.'):\n"
        "    importlib.import_module(module.name)"
    )
    assert python(code, tmp_path)[1] & {"jax", "torch"} == {"jax"}


def test_every_public_name_exists():
    assert all(callable(getattr(sibe_jax, name)) for name in sibe_jax.__all__)
    assert not hasattr(sibe_jax, "nothing")


@pytest.mark.usefixtures("optimised")
def test_the_demo_finds_the_towns_subjects_without_torch_and_is_then_reused(tmp_path):
    code, root = "from sibe_jax.bin.sibe import main; main(['demo'])", tmp_path / "runs" / "demo"
    shown, packages = python(code, tmp_path)
    assert "torch" not in packages
    with (root / "archetypes.csv").open(encoding="utf-8") as file:
        keywords = [row["keywords"].split(", ") for row in csv.DictReader(file)]
    assert all(words[0] in shown for words in keywords)
    homes = {
        next(n for n, words in enumerate(keywords) if word in words) for word in ("ferry", "water", "library")
    }
    assert len(homes) == 3
    assert json.loads((root / "metrics.json").read_text())["classifier"]["validation"]["f1"] > 0.75
    again, packages = python(code, tmp_path)
    assert again == shown and "jax" not in packages
