"""The report of a whole run on awkward text, as files and in a browser."""

import csv
import json
import re
import shutil
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from safetensors.numpy import load_file, save_file

from sibe_jax.analysis.report import trust
from sibe_jax.bin.sibe import main

MARKUP = "</script><script>document.title=1</script><!-- {{7*7}} <b>@x $x$ \\input{x} 50% &amp;"
NAME = "<i>$\\x$</i> {{7*7}} &_# المياه 渡轮"
CHATS = ["=1+1", "<script>$\\x$ {{7*7}}", "مجموعة Quentin jane.roe@postbox.org", "Вода +65 9123 4567"]
CONTACTS = "jane.roe@postbox.org +65 9123 4567 @donna_k t(.)me/secretclub 0x" + "5ab7" * 10 + " kikes"
PRIVATE = re.compile("jane|postbox|9123 4567|donna|secretclub|Quentin|user777|5ab75ab7|kikes", re.IGNORECASE)


@pytest.fixture(scope="module")
def finished(synthetic, tiny_model, tmp_path_factory):
    """January, no February, and half of March. One theme's messages all hold contact details."""
    folder = tmp_path_factory.mktemp("report")
    with (folder / "chat.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "chat", "date", "from", "from_id"])
        for n, (text, belief) in enumerate(zip(synthetic.texts, synthetic.beliefs, strict=True)):
            text = f"{text} {[CONTACTS, MARKUP, f'rareword{n} said quentin'][n % 3]}"
            date = f"2021-{1 + n % 2 * 2:02}-{1 + n % 15:02}"
            writer.writerow([text, belief, CHATS[n % 4], date, "Quentin", "user777"])
    model, workdir = tiny_model("distilbert"), f"--workdir={folder / 'run'}"
    settings = {"precision": "float32", "gnn.epochs": 30, "classifier.model": model, "cluster.keywords": 40}
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    main(["run", f"--input={folder / 'chat.csv'}", workdir, "--belief_column=label", *flags])
    main(["rename", workdir, "--archetype=0", f"--name={NAME}"])
    return folder / "run"


def table(root, name):
    with (root / f"tables/{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def published(root):
    """Each text file that is meant to be sent on, less its images and the plotting library."""
    paths = [root / "report.html", *root.glob("figures/*.svg"), *root.glob("tables/*")]
    bulk = re.compile(r'id="library">.*?</script>|base64,[^"]*|"data":"[^"]*', re.DOTALL)
    return {path.name: unescape(bulk.sub("", path.read_text(encoding="utf-8"))) for path in paths}


def test_each_figure_and_table_comes_in_two_formats(finished):
    for folder, kinds in (("figures", ("svg", "pdf")), ("tables", ("csv", "tex"))):
        first, second = ({path.stem for path in finished.glob(f"{folder}/*.{kind}")} for kind in kinds)
        assert first == second >= {"over_time", "archetypes_by_chat", "discourse"}
    assert all(path.read_bytes().startswith(b"%PDF") for path in finished.glob("figures/*.pdf"))


def test_an_empty_month_has_no_share_and_half_a_month_is_marked(finished, synthetic):
    months = table(finished, "over_time")
    assert [(row["period"], row["readable"], row["partial"]) for row in months] == [
        ("2021-01", "60", "False"),
        ("2021-02", "0", "False"),
        ("2021-03", "60", "True"),
    ]
    assert float(months[0]["column_share"]) == pytest.approx(synthetic.beliefs[::2].mean())
    assert months[1]["column_share"] == ""


def test_no_author_contact_or_local_path_is_published(finished):
    texts = published(finished)
    texts["archetypes.csv"] = (finished / "archetypes.csv").read_text(encoding="utf-8")
    assert "[e-mail] [phone] [handle] [link] [account] k****" in texts["report.html"]
    assert "Content notice" in texts["report.html"] and "said [name]" in texts["report.html"]
    for name, text in texts.items():
        assert not PRIVATE.search(text), name
        assert finished.parent.parent.name not in text, name


def test_text_stays_text_in_figures_and_tables(finished):
    for figure, text in (("shares", f"0: {NAME}"), ("by_chat", CHATS[1])):
        drawn = ElementTree.parse(finished / f"figures/{figure}.svg").iterfind(".//{*}text")
        assert any(each.text.startswith(text[:20]) for each in drawn)
    assert "'=1+1" in [row["chat"] for row in table(finished, "chats")]
    escaped = r"\$\textbackslash{}x\$ \{\{7{*}7\}\}"
    assert escaped in (finished / "tables/chats.tex").read_text(encoding="utf-8")


def test_no_text_leaves_out_messages_and_rare_keywords(finished, synthetic, tmp_path):
    root = shutil.copytree(finished, tmp_path / "run")
    assert "rareword" in published(root)["archetypes.tex"]
    main(["report", f"--workdir={root}", "--no_text"])
    texts = published(root)
    assert "examples.csv" not in texts
    assert "ferry" in texts["archetypes.tex"]
    for text in texts.values():
        assert not any(message in text for message in ["rareword", *synthetic.texts])


def test_a_run_with_no_dates_one_chat_and_one_label(synthetic, tiny_model, tmp_path):
    (tmp_path / "chat.csv").write_text("\n".join(["text", *synthetic.texts]))
    model = shutil.copytree(tiny_model("distilbert", ("other", "conspiracy")), tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["classifier.bias"] = np.array([100, -100], np.float32)
    save_file(weights, model / "model.safetensors")
    flags = [f"--classifier={model}", "--positive_label=conspiracy", "--config.gnn.epochs=0"]
    flags += [
        "--config.precision=float32",
        "--config.embed.feature_weight=0",
        "--config.embed.model=classifier",
    ]
    main(["run", f"--input={tmp_path / 'chat.csv'}", f"--workdir={tmp_path / 'run'}", *flags])
    page = published(tmp_path / "run")["report.html"]
    for words in ("have no dates", "same belief label", "one label has fewer than", "did not compute"):
        assert words in page
    assert not re.search(r"\b(nan|None)\b", page[: page.index("</main>")])
    assert "a local folder" in page
    assert tmp_path.name not in page


def test_validation_vouches_only_for_familiar_messages_and_a_sample_overrules_it(finished):
    metrics = json.loads((finished / "metrics.json").read_text(encoding="utf-8"))
    metrics["prevalence"] |= {"source": "classifier", "validation": [[190, 10], [10, 190]]}

    def verdict(**facts):
        return trust.checks(metrics | {"prevalence": metrics["prevalence"] | facts})[0].verdict

    sample = {"texts": 300, "positives": 30, "models": [], "confusion": [[700, 200], [50, 50]]}
    assert verdict(unfamiliar_share=0.05) == trust.GOOD
    assert verdict(unfamiliar_share=0.6) == verdict(unfamiliar_share=0.05, sample=sample) == trust.CAUTION


def test_shortcuts_and_leaks_are_reported(finished):
    metrics = json.loads((finished / "metrics.json").read_text(encoding="utf-8"))
    metrics["graph"] |= {
        "search": {"recall": 0.9},
        "sampled": {"share_of_pairs": 0.02, "share_of_listed_edges": {"positive": 0.5}},
    }
    metrics["scores"] |= {"sampled_texts": 8000, "nmi_belief": 0.9}
    metrics["languages"]["warnings"] = ["Not English."]
    verdicts = {check.subject: check.verdict for check in trust.checks(metrics)}
    assert {verdicts[name] for name in ("Neighbour search", "Belief leak", "Language")} == {trust.CAUTION}
    assert verdicts["Sampled graph"] == verdicts["Sampled scores"] == trust.NOTE


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_works_offline_in_a_browser_without_webgl(finished):
    errors, requests, address = [], [], (finished / "report.html").as_uri()
    part = "Bokeh.documents[0].get_model_by_name"
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-3d-apis", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.on("console", lambda said: said.type in ("error", "warning") and errors.append(said.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
        page.goto(address)
        page.wait_for_selector("#map.live")
        assert page.title() == "Narrative archetypes in 120 messages"
        assert page.text_content("#archetype-0 h3") == f"0: {NAME}"
        assert CHATS[1] in page.locator("#chats td bdi").all_text_contents()

        plot = page.locator("#zoomable")
        before = plot.screenshot()
        page.check("[value=belief]")
        assert page.evaluate(f"['archetype', 'belief'].map(name => {part}(name).visible)") == [False, True]
        assert plot.screenshot() != before

        text, x, y = page.evaluate(f"""() => {{
            const data = {part}('points').data, row = data.text.findIndex(text => text.includes('<script>'));
            const view = Bokeh.index.get_one({part}('map')), box = view.el.getBoundingClientRect();
            return [data.text[row], box.x + view.frame.x_scale.compute(data.x[row]),
                    box.y + view.frame.y_scale.compute(data.y[row])];
        }}""")
        page.mouse.move(x, y, steps=3)
        page.locator(".bk-tooltip-content").get_by_text(text[text.index("</script>") :]).first.wait_for()

        ends = f"[{part}('map').x_range.start, {part}('map').x_range.end]"
        width = np.ptp(page.evaluate(ends))
        page.locator(".bk-tool-icon-zoom-in").first.click()
        assert np.ptp(page.evaluate(ends)) < 0.9 * width

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (errors, requests) == ([], [address])
