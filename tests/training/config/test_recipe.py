import json
import shutil

import pytest

from mcreason.common.errors import UserError
from mcreason.training.config.loading import (
    flatten,
    load_recipe,
    parse_overrides,
    shipped,
    to_tree,
    write_recipe,
)
from mcreason.training.runs.resolve import resolve_recipe


def load(name, *words):
    return resolve_recipe(str(name), parse_overrides(words))


@pytest.mark.parametrize("name", shipped("recipes"))
def test_shipped_recipes_load_and_name_no_test_data(name):
    data = load(name).data  # one that chooses its model on a slice of train may score the official dev once
    assert data.test is None or (data.test.endswith(":dev") and data.dev_fraction and not data.dev)
    assert load(name).output == f"runs/{name}"


@pytest.mark.parametrize("name", ["dagatn-reclor", "dagatn-logiqa"])
def test_dagatn_has_the_papers_values(name):
    model, train = load(name).model, load(name).train
    assert (model.dropout, model.max_length, model.dagatn.heads, model.dagatn.steps) == (0.1, 200, 5, 1)
    assert (train.lr, train.global_batch_size, train.epochs) == (5e-5, 8, 10)
    assert (train.weight_decay, train.betas) == (0.01, (0.9, 0.99))


@pytest.mark.parametrize("name", ["cegi-cosmosqa", "cegi-commonsenseqa"])
def test_cegi_has_the_papers_values(name):
    recipe = load(name)
    train, textual, factual = recipe.train, recipe.evidence.textual, recipe.evidence.factual
    assert (recipe.model.max_length, train.global_batch_size, train.lr, train.epochs) == (256, 24, 1e-5, 5)
    assert (textual.option_weight, textual.train.global_batch_size, textual.train.lr) == (0.5, 32, 6.25e-5)
    assert (factual.model.max_length, factual.train.global_batch_size, factual.train.lr) == (15, 64, 1e-5)
    assert textual.train.max_steps == factual.train.max_steps == 100_000


def test_overrides_take_their_keys_type():
    words = "train.lr=1e-5 output=007 data.dev=null train.betas=[0.8,0.9] evidence.sources=given data.mend=no"
    recipe = load("dagatn-reclor", *words.split())
    assert (recipe.train.lr, recipe.output, recipe.data.dev, recipe.data.mend) == (1e-5, "007", None, False)
    assert (recipe.train.betas, recipe.evidence.sources) == ((0.8, 0.9), ["given"])
    assert load("cegi-cosmosqa", "evidence.sources=[]").evidence.sources == []


def test_the_users_max_steps_caps_the_stages_that_have_no_length_of_their_own():
    words = "train.max_steps=20 evidence.factual.train.max_steps=50 evidence.factual.scorer.epochs=1"
    lengths = {k: v for k, v in flatten(to_tree(load("quickstart-cegi", *words.split()))).items() if "max_steps" in k}
    assert lengths == {
        "evidence.textual.pretrain.max_steps": 15,
        "evidence.textual.train.max_steps": 20,
        "evidence.factual.train.max_steps": 50,
        "evidence.factual.scorer.max_steps": None,
        "train.max_steps": 20,
    }


def test_the_users_seed_reaches_the_stages():
    evidence = load("cegi-cosmosqa", "train.seed=7", "evidence.factual.train.seed=8").evidence
    assert (evidence.textual.train.seed, evidence.factual.train.seed) == (7, 8)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("train.epocs=1", "unknown key train.epocs .* nearest is train.epochs"),
        ("lr=1", "nearest is train.lr"),
        ("train.learning_rate=1", "nearest is train.lr"),
        ("train.colour=red", "unknown key train.colour among the overrides; docs/settings.md lists every key"),
        ("train=1", "it is a section"),
        ("train.layer_lr_decay=0", "train.layer_lr_decay cannot be"),
        ("train.lr=fast", "train.lr cannot be 'fast'"),
        ("train.lr=nan", "train.lr cannot be"),
        ("train.global_batch_size=0", "train.global_batch_size cannot be"),
        ("model.head=gat", "model.head cannot be 'gat'.*dagatn"),
        ("evidence.sources=[web]", "evidence.sources cannot be 'web'"),
        ("train.lr", "expected KEY=VALUE"),
    ],
)
def test_a_bad_override_is_named(word, message):
    with pytest.raises(UserError, match=message):
        load("quickstart", word)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  lr: [", "mine.yaml is not valid YAML.*line"),
        ("- a", "must hold keys and values"),
        ("modle: {head: plain}", "unknown key modle.head in .*mine.yaml; the nearest is model.head"),
        ("output: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: &a {b: *a}", "nested more than"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load(tmp_path / "mine.yaml")


def test_a_file_saved_on_windows_with_an_empty_section(tmp_path):
    (tmp_path / "mine.yaml").write_bytes("\ufeffmodel:\r\ntrain:\r\n  lr: 1e-5\r\n".encode())
    assert load(tmp_path / "mine.yaml").train.lr == 1e-5


def test_brackets_make_a_list_of_training_files_unless_they_are_a_files_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[draft]").touch()
    assert parse_overrides(["data.train=[a.csv, reclor:train]"]) == {"data.train": ["a.csv", "reclor:train"]}
    for name in "a,b.csv", "[ab]*.csv", "[draft]":
        assert parse_overrides([f"data.train={name}"]) == {"data.train": name}


def test_a_shipped_recipe_caps_its_stages_by_path_and_as_a_copy(tmp_path):
    path = shipped("recipes")["cegi-cosmosqa"]
    by_name = load("cegi-cosmosqa", "train.max_steps=5", "train.seed=3")
    assert by_name.evidence.textual.train.max_steps == 5
    for name in path, shutil.copy(path, tmp_path):
        assert load(name, "train.max_steps=5", "train.seed=3") == by_name


def test_a_written_recipe_loads_as_it_was(tmp_path):
    recipe = load("cegi-cosmosqa", "train.max_steps=5", "evidence.factual.train.max_steps=50")
    write_recipe(tmp_path / "cegi-cosmosqa.yaml", recipe)
    assert load(tmp_path / "cegi-cosmosqa.yaml") == load(tmp_path / "cegi-cosmosqa.yaml", "train.max_steps=5") == recipe


@pytest.mark.parametrize("name", ["bank.xlsx", "bank.CSV", "bank.json", "questions", "data.train=bank.xlsx"])
def test_questions_in_place_of_a_recipe(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bank.json").write_text(' [{"question": "Why?"}]')
    (tmp_path / "questions").mkdir()
    with pytest.raises(UserError, match=f"recipe comes first.* finetune data.train={name.removeprefix('data.train=')}"):
        load(name)


def test_keeping_a_recipes_dev_with_other_training_questions_is_warned_of(caplog):
    for words in [], ["data.train=logic:train"], ["data.train=a.csv", "data.dev=b.csv"]:
        load("quickstart", *words)
    assert not caplog.text
    load("quickstart", "data.train=a.csv")
    assert "still the recipe's logic:dev" in caplog.text and "data.train_limit=1000" in caplog.text


def record_run(folder, recipe):
    write_recipe(folder / "config.yaml", recipe)
    (folder / "run.json").write_text(json.dumps({"defaults_version": 2, "settings": flatten(to_tree(recipe))}))
    (folder / "metrics.jsonl").touch()


def test_a_copied_run_goes_on_in_its_own_folder(tmp_path):
    record_run(copy := tmp_path / "copy", load("quickstart", "output=runs/first", "train.lr=0.5", "train.profile=true"))
    for name in copy, copy / "config.yaml":
        assert (load(name).output, load(name).train.lr, load(name).train.profile) == (str(copy), 0.5, False)
    assert load(copy, "output=runs/other").output == "runs/other"
    write_recipe(copy / "config.yaml", load("quickstart", "output=runs/edited"))
    assert (load(copy / "config.yaml").output, load(copy).output) == ("runs/edited", str(copy))


def record_model(folder, **model):
    folder.mkdir()
    (folder / "mcreason.json").write_text(json.dumps({"model": {"backbone": str(folder.parent), **model}}))
    return f"train.init_from={folder}"


def test_init_from_brings_the_models_settings_but_for_the_users_own(tmp_path):
    start = record_model(tmp_path / "model", head="plain", max_length=64, encoder="stock", dagatn={"steps": 2})
    model = load("dagatn-reclor", start).model
    assert (model.backbone, model.head, model.max_length, model.dagatn.steps) == (str(tmp_path), "plain", 64, 2)
    assert model.encoder == "fast"
    assert load("dagatn-reclor", start, "model.max_length=80").model.max_length == 80
    (tmp_path / "mine.yaml").write_text("model: {max_length: 90}")
    assert load(tmp_path / "mine.yaml", start).model.max_length == 90


def test_a_model_whose_backbone_is_gone_stands_in_for_it(tmp_path):
    start = record_model(tmp_path / "model", backbone=str(tmp_path / "gone"))
    assert load("quickstart", start).model.backbone == str(tmp_path / "model")


def test_a_run_keeps_what_it_took_from_a_model_that_is_gone(tmp_path):
    words = record_model(tmp_path / "model", max_length=64), f"output={tmp_path / 'run'}"
    record_run(tmp_path / "run", first := load("quickstart", *words))
    shutil.rmtree(tmp_path / "model")
    assert load("quickstart", *words) == first


def test_loading_a_recipe_reads_no_run_or_model(tmp_path):
    overrides = parse_overrides([record_model(tmp_path / "model", max_length=64)])
    assert load_recipe("quickstart", overrides).model.max_length == 200


def test_an_outside_head_is_not_taken_from_a_model_unasked(tmp_path):
    start = record_model(tmp_path / "model", head="stranger.code:Head")
    with pytest.raises(UserError, match="runs that module's code"):
        load("quickstart", start)
