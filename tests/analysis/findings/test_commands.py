"""`sibe sample`, `sibe coded` and the two stages, on a small finished workdir."""

import csv
import json
import shutil

import pyarrow.parquet
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from python_calamine import CalamineWorkbook
from sklearn.metrics import cohen_kappa_score

from sibe_jax.analysis.findings.shares import error_range, wilson
from sibe_jax.analysis.findings.sheets import read_answers, read_with_sheets
from sibe_jax.bin.sibe import main
from sibe_jax.corpus import ReadOptions
from sibe_jax.errors import InputError
from sibe_jax.pipeline import coding, editing, opening
from sibe_jax.stages.prevalence import PREVALENCE, measured_error
from sibe_jax.stages.profiles import PROFILES, check_lexicon
from sibe_jax.stages.publishing import without_report
from sibe_jax.study import files
from sibe_jax.study.choices import Recipe
from sibe_jax.study.models import use_classifier
from tests.support.commands import result

SPAM = "=ferry harbour pier secret: call +65 9123 4567 or write to tan.wei@example.org"


def write(path, rows, **dialect):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def truth(text):
    """Not what the belief column says."""
    return "secret" in text


def fill(path, rows, belief=truth, fit=lambda text: True):
    cells = [(row["item"], belief(row["text"]), fit(row["text"])) for row in rows]
    return write(path, [("item", "conspiratorial", "fits_archetype"), *cells])


def facts(workdir, stage=PREVALENCE, **changes):
    with opening.finished(workdir, Recipe(changes=changes)) as study:
        return study[stage].facts


def messages(workdir):
    return pyarrow.parquet.read_table(workdir / "messages.parquet").to_pandas().query("archetype >= 0")


def sampled(workdir, name, per_archetype):
    coding.sample(workdir, workdir.parent / name, per_archetype)
    return read(workdir.parent / name)


def run(corpus, workdir):
    flags = [
        "--belief_column=label",
        "--config.gnn.epochs=30",
        "--config.cluster.k_min=3",
        "--config.cluster.k_max=3",
    ]
    main(["run", f"--input={corpus}", f"--workdir={workdir}", *flags])


@pytest.fixture(scope="module")
def finished(synthetic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    rows = [*zip(synthetic.texts, synthetic.beliefs, strict=True), *[(SPAM, 0)] * 500, ("https://t.me/x", 1)]
    run(write(folder / "chat.csv", [("text", "label"), *rows]), folder / "run")
    return folder / "run"


@pytest.fixture
def workdir(finished, tmp_path):
    # Drawing the report again is not what is tested here.
    with without_report():
        yield shutil.copytree(finished, tmp_path / "run")


def test_a_belief_column_gives_plain_shares(workdir):
    found, table = facts(workdir), messages(workdir)
    assert found["basis"] == "column" and "binomial" in found["note"]
    for row, (_, its) in zip(found["rows"], [*table.groupby("archetype"), ("all", table)], strict=True):
        independent = len(its) ** 2 / (its.text.value_counts() ** 2).sum()
        expected = its.belief.mean(), *wilson(its.belief.mean(), independent)
        assert_allclose([row["share"], row["low"], row["high"]], expected)
    assert [row["archetype"] for row in read(workdir / "prevalence.csv")] == ["0", "1", "2", "all"]


def test_only_a_classifier_with_a_measured_error_gets_a_range(workdir, tiny_model, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_model("bert", ("other", "conspiratorial")), tmp_path / "classifier")
    # The fit is kept, and its labels now stand for those of a classifier that finds every text familiar.
    monkeypatch.setattr("sibe_jax.stages.prevalence.belief_source", lambda study: "classifier")
    with opening.finished(workdir) as study:
        use_classifier(study, str(folder))
        study.rerun = {"prevalence"}
        found = study[PREVALENCE].facts
        assert found["basis"] == "classifier" and "no measured error" in found["note"]
        assert {(row["low"], row["high"]) for row in found["rows"]} == {(None, None)}
        (folder / "sibe_validation.json").write_text(
            json.dumps({"format": 1, "confusion": [[90, 10], [5, 45]]})
        )
        del study.found[PREVALENCE.name]
        found = study[PREVALENCE].facts
        expected = error_range(*wilson(60 / 620, 620**2 / (500**2 + 120)), [[90, 10], [5, 45]])
        assert_allclose([found["rows"][-1][name] for name in ("share", "low", "high")], [60 / 620, *expected])
        assert "flagged 10 of 100" in found["note"] and "missed 5 of 50" in found["note"]
        use_classifier(study, str(folder), "other")
        assert measured_error(study) == ([[45, 5], [10, 90]], [])
        for content, message in (
            ('{"format": 1, "confusion": [1]}', "damaged"),
            ('{"format": 2}', "format 2"),
        ):
            (folder / "sibe_validation.json").write_text(content)
            with pytest.raises(InputError, match=message):
                measured_error(study)


def test_the_sheet_is_seeded_stratified_blind_and_masked(workdir, tmp_path):
    rows = sampled(workdir, "a.csv", 8)
    assert sampled(workdir, "b.csv", 8) == rows
    names = [row["archetype"] for row in rows]
    assert sorted(map(names.count, set(names))) == [8, 8, 8] and len(set(names[:8])) > 1
    assert list(rows[0]) == [
        "item",
        "text",
        "conspiratorial",
        "archetype",
        "keywords",
        "fits_archetype",
        "notes",
    ]
    assert {row["conspiratorial"] for row in rows} == {""}
    assert sum(row["text"].startswith("'=ferry") for row in rows) == 1
    assert not any(secret in str(rows) for secret in ("9123", "4567", "tan.wei", "example"))
    assert "conspiracy theory" in (tmp_path / "a.instructions.txt").read_text()

    coding.sample(workdir, tmp_path / "a.xlsx", 8)
    cells = (
        CalamineWorkbook.from_path(tmp_path / "a.xlsx")
        .get_sheet_by_name("messages", load_merged_cells=False)
        .to_python()
    )
    assert [row[:2] for row in cells[1:]] == [[row["item"], row["text"].lstrip("'")] for row in rows]
    for name, message in (("a.csv", "exists"), ("a.xlsx", "exists"), ("a.json", "must be a .csv or")):
        with pytest.raises(InputError, match=message):
            coding.sample(workdir, tmp_path / name, 4)
    assert read(tmp_path / "a.csv") == rows


def test_rounds_add_up_to_the_exact_truth(workdir, tmp_path):
    table, first = messages(workdir), sampled(workdir, "first.csv", 10)
    coding.coded(workdir, [fill(tmp_path / "ann.csv", first[:20])])
    rough = facts(workdir)["rows"][-1]
    assert rough["coded"] == 20 and rough["low"] < table.text.map(truth).mean() < rough["high"]
    second = sampled(workdir, "second.csv", 1000)
    assert len(second) == 121 - 20
    coding.coded(workdir, [fill(tmp_path / "ann.csv", second)])
    found = facts(workdir)
    assert found["basis"] == "coded"
    for row, (_, its) in zip(found["rows"], [*table.groupby("archetype"), ("all", table)], strict=True):
        assert_allclose([row["share"], row["low"], row["high"]], its.text.map(truth).mean())
        assert (row["classifier_share"], row["fit_share"], row["fit_low"]) == (its.belief.mean(), 1, 1)
    flagged, true = table.belief == 1, table.text.map(truth)
    assert_allclose(found["agreement"]["Precision of the belief column in the corpus"], true[flagged].mean())
    assert_allclose(found["agreement"]["Recall of the belief column in the corpus"], flagged[true].mean())
    with pytest.raises(InputError, match="Every text has been coded"):
        sampled(workdir, "third.csv", 5)


def test_the_commands_publish_kappa_and_shares(finished, tmp_path, capsys):
    workdir = shutil.copytree(finished, tmp_path / "run")
    main(["sample", f"--workdir={workdir}", f"--output={tmp_path / 'sample.csv'}", "--per_archetype=12"])
    rows, other = read(tmp_path / "sample.csv"), lambda text: "secret" in text or "plot" in text
    sheets = fill(tmp_path / "ann/sample.csv", rows), fill(tmp_path / "bo/sample.csv", rows[::-1], other)
    main(["coded", f"--workdir={workdir}", f"--input={sheets[0]},{sheets[1]}"])
    expected = cohen_kappa_score(*([rule(row["text"]) for row in rows] for rule in (truth, other)))
    found = json.loads((workdir / "metrics.json").read_text())["prevalence"]
    assert_allclose(found["agreement"]["Cohen's kappa between coders"], expected)
    assert (
        f"ann_sample and bo_sample both coded 36 texts: Cohen's kappa {expected:.2f}"
        in capsys.readouterr().out
    )
    assert "none is new" in coding.coded(workdir, sheets[:1])


def test_a_sample_outlasts_edits_but_fit_needs_its_archetype(workdir, tmp_path):
    coding.coded(workdir, [fill(tmp_path / "ann.csv", sampled(workdir, "a.csv", 15), fit=truth)])
    before = facts(workdir)["rows"]
    editing.rename(workdir, {0: "Boats"})
    assert facts(workdir)["rows"] == [{**before[0], "name": "Boats"}, *before[1:]]
    editing.merge(workdir, [0, 1])
    after, table = facts(workdir), messages(workdir)
    merged, kept, overall = after["rows"]
    assert kept == {**before[2], "archetype": 1}
    assert merged["coded"] == 30 and merged["fit_share"] is overall["fit_share"] is None
    assert merged["low"] <= table.query("archetype == 0").text.map(truth).mean() <= merged["high"]
    assert "ratings of 30 texts are set aside" in after["note"]


def test_another_corpus_sets_the_sample_aside_and_loses_nothing(finished, workdir, tmp_path):
    sheet = fill(tmp_path / "ann.csv", sampled(workdir, "a.csv", 5))
    coding.coded(workdir, [sheet])
    before, corpus = facts(workdir), finished.parent / "chat.csv"
    # One more copy of a text.
    (other := tmp_path / "other.csv").write_text(f"{corpus.read_text()}{SPAM},0\n")
    run(other, workdir)
    found = facts(workdir)
    assert found["basis"] == "column" and "15 coded texts are kept but not used" in found["note"]
    with pytest.raises(InputError, match="row 2: this sheet was drawn before the corpus changed"):
        coding.coded(workdir, [sheet])
    run(corpus, workdir)
    assert facts(workdir) == before


def test_answers_are_replaced_only_on_purpose(workdir, tmp_path):
    rows = sampled(workdir, "a.csv", 1000)
    coding.coded(workdir, [fill(tmp_path / "ann.csv", rows, lambda _: "no")])
    namesake = fill(tmp_path / "other/ann.csv", rows, lambda _: "yes")
    with pytest.raises(InputError, match="add --replace"):
        coding.coded(workdir, [namesake])
    with pytest.raises(InputError, match="'m1' is not from this workdir"):
        coding.coded(
            workdir,
            [fill(tmp_path / "bo.csv", rows), fill(tmp_path / "cy.csv", [{"item": "m1", "text": ""}])],
        )
    assert facts(workdir)["rows"][-1]["share"] == 0
    assert "121 replace earlier ones" in coding.coded(workdir, [namesake], replace=True)
    assert facts(workdir)["rows"][-1]["share"] == 1
    (workdir / "stages/coding-answers-000002.json").unlink()
    assert facts(workdir)["rows"][-1]["share"] == 0


def test_a_sheet_with_only_its_conspiratorial_rows_marked_is_refused(workdir, tmp_path):
    rows = sampled(workdir, "a.csv", 20)
    marked = fill(tmp_path / "ann.csv", rows, lambda text: "yes" * truth(text))
    with pytest.raises(InputError, match="but never no"):
        coding.coded(workdir, [marked])
    assert facts(workdir)["basis"] == "column"
    # Beside a whole copy, it may be a third coder's rulings.
    coding.coded(workdir, [fill(tmp_path / "bo.csv", rows), marked])
    assert facts(workdir)["rows"][-1]["coded"] == 60


def test_sheets_are_read_however_they_are_laid_out(tmp_path):
    expected = {("m1", "ann", 1), ("m2", "ann", 0), ("m1", "bo", None), ("m2", "bo", 1)}
    wide = [
        ["Item", "Conspiratorial (Ann)", "bo conspiratorial"],
        [" M2", "N", "1,0"],
        ["m1", "Yes ", "?"],
        ["m3", "", ""],
    ]
    long = [
        ["coder", "item", "conspiratorial?"],
        ["Ann", "m1", True],
        ["ann", "m2", 0.0],
        ["Bo", "m1", "n/a"],
        ["Bo", "m2", "y"],
    ]
    with xlsxwriter.Workbook(tmp_path / "long.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["Round 1"], [], *long]):
            sheet.write_row(number, 1, row)
    for path in (
        write(tmp_path / "wide.csv", [["Our coding"], [], *wide], delimiter=";"),
        tmp_path / "long.xlsx",
    ):
        assert {(each.item, each.coder, each.value) for each in read_answers(path, "file")} == expected
    content = "item;text;Conspiratorial? (yes/no)\r\nm1;“café”;YES\r\n"
    for name, separator, encoding in (("plain.csv", ";", "cp1252"), ("unicode.txt", "\t", "utf-16")):
        (tmp_path / name).write_bytes(content.replace(";", separator).encode(encoding))
        assert read_answers(tmp_path / name, "x")[0][1:] == ("m1", "x", "conspiratorial", 1)
    pasted = write(
        tmp_path / "pasted.csv",
        [["item", "conspiratorial", "conspiratorial", "Fits archetype"], ["m1", 1, 0, 1]],
    )
    assert [each[2:] for each in read_answers(pasted, "x")] == [
        ("x", "conspiratorial", 1),
        ("x_2", "conspiratorial", 0),
        ("x", "fits_archetype", 1),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [["item", "conspiratorial"], ["m1", "maybe"]],
            "row 2: 'maybe' under 'conspiratorial' is not yes, no or",
        ),
        ([["item", "conspiratorial"], ["m1", ""]], "nothing is filled in"),
        ([["item", "label"], ["m1", "1"]], "no column is named 'conspiratorial'"),
        (
            [["text", "conspiratorial"], ["hi", "1"]],
            "no column is named 'item'.*give a sheet from `sibe sample`",
        ),
    ],
)
def test_a_bad_sheet_is_named_with_its_cause(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_answers(write(tmp_path / "bad.csv", rows), "ann")


def test_labelled_files_and_coded_sheets_are_read_together(tmp_path):
    heading = ["item", "text", "conspiratorial ann", "conspiratorial bo", "labelled_by"]
    rows = [["m0123abcd-0001", "'=a plot", "yes", "y", ""], ["m0123abcd-0002", "a tie", "yes", "no", ""]]
    rows += [["m0123abcd-0003", "not coded", "?", "", ""], ["m0123abcd-0004", "tea", "no", "", "model: M"]]
    paths = [
        write(tmp_path / "sheet.csv", [heading, *rows]),
        write(tmp_path / "named.csv", [["text", "label"], ["chips", "CONSPIRACY"], ["tax", "CRITICAL"]]),
        write(tmp_path / "plain.csv", [["item", "text", "label"], ["x", "moon", 1], ["y", "rain", 0]]),
    ]
    found = read_with_sheets(paths, ReadOptions(positive_label="conspiracy"))
    expected = {"=a plot": 1, "tea": 0, "chips": 1, "tax": 0, "moon": 1, "rain": 0}
    assert dict(zip(found.texts, found.labels, strict=True)) == expected and found.labelling_models == ("M",)
    with pytest.raises(InputError, match="no column named 'text'"):
        read_with_sheets(fill(tmp_path / "bare.csv", [{"item": rows[0][0], "text": ""}]), ReadOptions())


def test_profiles_count_every_copy_and_follow_the_lexicons_content(workdir, tmp_path):
    path, table = tmp_path / "mine.dic", messages(workdir)
    setting = {"report.lexicon": str(path)}
    with (
        opening.finished(workdir, Recipe(changes=setting)) as study,
        pytest.raises(InputError, match="no such lexicon"),
    ):
        check_lexicon(study)
    for word in ("secret", "ferry"):
        path.write_text(f"%\n1\tmine\n%\n{word}\t1\n")
        found = facts(workdir, PROFILES, **setting)
        for row, (_, its) in zip(found["rows"], [*table.groupby("archetype"), ("all", table)], strict=True):
            words = its.text.str.count(r"\w+").sum()
            assert row["words"] == words
            assert_allclose(row["percent"], [100 * its.text.str.count(word).sum() / words], atol=1e-4)
    path.unlink()
    shutil.rmtree(workdir / "stages/results/words")
    assert facts(workdir, PROFILES, **setting) == found and found["lexicon"] == "mine.dic"

    index = files.load_index(result(workdir, "ingest"))
    features = files.load_array(result(workdir, "embed") / files.EMBEDDED, "features")[
        index.text_of[table.index]
    ]
    for row in found["discourse"]:
        its = features if row["archetype"] == "all" else features[table.archetype == row["archetype"]]
        assert_allclose(list(row.values())[1:], its.mean(0, dtype=float), atol=1e-5)
