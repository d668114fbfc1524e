"""`sibe label`, against a scripted server and a real one, both on loopback."""

import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from sibe_jax import InputError
from sibe_jax.analysis.labelling.endpoint import Endpoint
from sibe_jax.analysis.labelling.failures import RETRIES
from sibe_jax.analysis.labelling.labeller import label_texts
from sibe_jax.analysis.labelling.prompt import label_in
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import ReadOptions, read_labelled
from tests.support.chat_server import by_words, completion, failure, serving
from tests.support.commands import QUICK, metrics, read, sibe, write
from tests.support.processes import free_address

KEY = "sk-not-a-real-key"


@pytest.fixture
def server():
    with serving() as state:
        yield state


@pytest.fixture
def label(server, synthetic, tmp_path):
    def run(output="labels.csv", **flags):
        usual = {
            "input": synthetic.write_csv(tmp_path / "chat.csv"),
            "endpoint": server.address,
            "model": "m",
        }
        sibe("label", output=tmp_path / output, **usual | flags)
        return read(tmp_path / output)

    return run


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("yes", 1),
        (" **No.**\n", 0),
        ("<think>no, or yes</think>\nYES", 1),
        ("Yes, or? Hm.\n</think>\n\nNo", 0),
        ("[THINK]It quotes </think> no[/THINK]yes", 1),
        ("<think>yes", None),
        ("yes</think>", None),
        ("No, I can't help with that.", None),
        ("No.\nI can't judge this.", None),
        ("yes or no", None),
        ("Nope", None),
        ("yeſ", 1),
        ("", None),
    ],
)
def test_only_a_bare_word_is_a_label(answer, expected):
    assert label_in(answer) == expected


def test_labels_join_back_and_are_never_asked_for_twice(label, server, synthetic):
    first = label(sample=50)
    everything = label("all.csv")
    assert (len(first), len(server.requests), everything[:50]) == (50, 120, first)
    assert {request.path for request in server.requests} == {"/v1/chat/completions"}
    assert "secretive and malevolent" in server.requests[0].body["messages"][0]["content"]
    for row in everything:
        index = int(row["id"])
        assert (row["text"], int(row["label"])) == (synthetic.texts[index], synthetic.beliefs[index])
    label("other.csv", sample=5, model="another")
    assert len(server.requests) == 125
    with pytest.raises(SystemExit, match="exists"):
        label()


def test_examples_are_balanced_turns(label, server, synthetic, tmp_path):
    label(sample=1, examples=synthetic.write_csv(tmp_path / "coded.csv"), shots=4)
    turns = server.requests[0].body["messages"]
    assert [turn["role"] for turn in turns] == ["system", *["user", "assistant"] * 4, "user"]
    assert sorted(turn["content"] for turn in turns[2::2]) == ["no", "no", "yes", "yes"]


def test_refusals_and_unreadable_answers_are_counted_and_left_blank(
    label, server, synthetic, tmp_path, capsys
):
    replies = [
        completion(None, refusal="I can't."),
        completion("no", "content_filter"),
        failure(400, "filtered"),
        (200, {"choices": []}, {}),
        completion("No", "length"),
        completion("No, sorry."),
    ]
    odd = dict(zip(synthetic.texts, replies, strict=False))
    server.reply = lambda request: odd.get(request.text) or by_words(request)
    rows = {int(row["id"]): row for row in label()}
    assert [(rows[i]["label"], rows[i]["outcome"]) for i in range(6)] == [("", "refused")] * 4 + [
        ("", "unreadable")
    ] * 2
    assert "114 labelled, 4 refused, 2 unreadable" in capsys.readouterr().out
    labelled = read_labelled(tmp_path / "labels.csv")
    assert (len(labelled.texts), labelled.labelling_models) == (114, ("m",))


def test_retries_are_bounded_and_a_failed_run_resumes(label, server):
    server.reply = lambda request: by_words(request) if len(server.requests) in (3, 4) else failure(429)
    with pytest.raises(SystemExit, match="429"):
        label(parallel=1)
    assert len(server.requests) == 4 + RETRIES + 1
    server.reply, server.requests[:] = by_words, []
    assert (len(label()), len(server.requests)) == (120, 118)


def test_a_model_that_never_answers_is_stopped_early(label, server):
    server.reply = lambda _: completion("Let me think", "length")
    with pytest.raises(SystemExit, match="answer_tokens"):
        label()
    assert len(server.requests) < 40
    server.reply = by_words
    assert {row["outcome"] for row in label()} == {"labelled"}


def test_a_server_that_turns_to_rejecting_everything_stops_the_run(label, server, tmp_path):
    server.reply = lambda request: (
        by_words(request) if len(server.requests) < 9 else failure(400, "No credit")
    )
    with pytest.raises(SystemExit, match="No credit"):
        label()
    assert len(server.requests) < 50 and not (tmp_path / "labels.csv").exists()


def test_a_run_of_like_texts_that_are_rejected_stops_nothing(server, tmp_path):
    texts = [f"{word} {number}" for word in ("bread", "long", "secret") for number in range(40)]
    server.reply = lambda request: failure(413) if "long" in request.text else by_words(request)
    verdicts = label_texts(texts, Endpoint(server.address), "m", [], tmp_path / "cache")
    assert [verdict.label for verdict in verdicts] == [0] * 40 + [None] * 40 + [1] * 40


def test_ctrl_c_keeps_the_answers_in_flight(label, server, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)):
        patch.setattr("sibe_jax.analysis.labelling.labeller.wait", interrupt)
        label()
    assert len(server.requests) == 4
    assert (len(label()), len(server.requests)) == (120, 120)


def test_the_file_reads_back_with_the_same_flags_and_texts(label, tmp_path):
    (path := tmp_path / "own.csv").write_text("content\n@ann the secret plot\n=lovely today\n")
    label(input=path, text_column="content")
    labelled = read_labelled(tmp_path / "labels.csv", ReadOptions(text_column="content"))
    assert labelled.texts == ["=lovely today", "@user the secret plot"]


def test_a_model_that_takes_no_temperature_is_asked_without(label, server):
    refusal = failure(400, param="temperature")
    server.reply = lambda request: refusal if "temperature" in request.body else by_words(request)
    assert [row["outcome"] for row in label(sample=3, parallel=1)] == ["labelled"] * 3
    assert len(server.requests) == 4


@pytest.fixture
def ask(server, tmp_path, monkeypatch):
    """Labels texts one at a time. No time is spent on `ask.waits`."""

    class Unwaited(threading.Event):
        def wait(self, seconds):
            run.waits.append(seconds)
            return self.is_set()

    def run(*texts):
        return label_texts(texts, Endpoint(server.address, parallel=1), "m", [], tmp_path / "cache")

    run.waits = []
    monkeypatch.setattr("sibe_jax.analysis.labelling.endpoint.threading", SimpleNamespace(Event=Unwaited))
    return run


def gemini_limit(delay, quota="GenerateRequestsPerMinutePerProjectPerModel"):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": delay}]
    return 429, [{"error": {"code": 429, "message": "You exceeded your quota.", "details": details}}], {}


MISTRAL_FAULT = {"type": "extra_forbidden", "loc": ["body", "seed"], "msg": "Not permitted", "input": "bread"}


@pytest.mark.parametrize(
    ("reply", "waits", "reason"),
    [
        (gemini_limit("41s"), [42] * 4, "429: You exceeded your quota.*wait of 42 s"),
        (gemini_limit("65205s"), [], "wait of 65,206 s"),
        (gemini_limit("3s", "GenerateRequestsPerDayPerProjectPerModel"), [], "quota is spent"),
        (failure(429, "No credit", code="insufficient_quota"), [], "No credit"),
        ((429, {"object": "error", "message": "Rate limit"}, {}), [1, 5, 15, 45], "429: Rate limit"),
        ((503, "Overloaded", {"Retry-After": "7"}), [7] * 4, "503: Overloaded"),
        ((422, {"message": {"detail": [MISTRAL_FAULT]}}, {}), [], r"422: body\.seed: Not permitted'"),
        ((401, {"detail": "Unauthorized"}, {}), [], "401: Unauthorized"),
        ((200, {"error": {"message": "No provider"}}, {}), [], "No provider"),
    ],
)
def test_each_providers_wait_is_kept_and_its_reason_is_told(ask, server, reply, waits, reason):
    server.reply = lambda _: reply
    with pytest.raises(InputError, match=reason):
        ask("bread")
    assert ask.waits == waits


def test_each_providers_endings_are_understood(ask, server):
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "no"}]},
        {"type": "text", "text": "Yes"},
    ]
    replies = {
        "a": (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, {}),
        "b": completion(None, "SAFETY"),
        "c": completion("No", "model_length"),
        "d": completion(parts),
    }
    server.reply = lambda request: replies[request.text]
    assert [each.outcome for each in ask(*replies)] == ["refused", "refused", "unreadable", "labelled"]


def test_the_limit_goes_by_the_name_that_the_server_takes(ask, server):
    ask("bread")
    assert server.requests[0].body.keys() == {"model", "messages", "temperature", "max_tokens"}
    refusal = failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    server.reply = lambda request: refusal if "max_tokens" in request.body else by_words(request)
    assert [each.label for each in ask("cake", "secret")] == [0, 1]
    assert [request.body.get("max_completion_tokens") for request in server.requests[1:]] == [
        None,
        1024,
        1024,
    ]


def test_a_key_goes_only_where_it_is_meant_and_is_stored_nowhere(label, server, monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OWN_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"authorization: {KEY}\nX-Gateway: {KEY}")
    label(sample=1)
    assert KEY not in str(server.requests[0].headers)
    server.reply = lambda request: completion(KEY) if len(server.requests) == 2 else by_words(request)
    label("keyed.csv", sample=3, key_variable="OWN_KEY", parallel=1)
    assert server.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.iterdir())
    server.reply = lambda _: failure(401, f"Wrong key {KEY}")
    for variable in ("OWN_KEY", KEY):
        with pytest.raises(SystemExit) as error:
            label("refused.csv", key_variable=variable)
        assert KEY not in str(error.value)


def test_text_goes_masked_and_to_the_named_server_alone(label, server, monkeypatch, tmp_path):
    path = write(tmp_path / "one.csv", [(1, 'Call +44 20 7946 0958 or ann@example.org "now"', "")])
    with serving() as other:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, other.address)
        server.reply = lambda _: (307, {}, {"Location": f"{other.address}/chat/completions"})
        with pytest.raises(SystemExit, match="307"):
            label(input=path)
    assert not other.requests
    sent = server.requests[0].text
    assert sent.endswith('"now"') and "7946" not in sent and "ann@" not in sent


def test_senders_names_are_not_sent(label, server, tmp_path):
    (tmp_path / "one.csv").write_text("from,text\nZoltana Quirk,ask Quirk about the ferry\n")
    (tmp_path / "coded.csv").write_text("text,label\nZoltana lies,1\nfine bread,0\n")
    (row,) = label(input=tmp_path / "one.csv", examples=tmp_path / "coded.csv", shots=2)
    sent = str(vars(server.requests[0]))
    assert "ask [name] about" in sent and "[name] lies" in sent and "Quirk" in row["text"]


@pytest.mark.parametrize(
    "address", ["localhost:8080", "ftp://localhost/v1", "http://a:b@localhost/v1", "http://["]
)
def test_an_odd_address_is_refused_unsent(address):
    with pytest.raises(InputError, match="--endpoint"):
        Endpoint(address)


def test_a_run_on_model_labels_says_so_and_gives_no_range(label, tiny_model, tmp_path, capsys):
    label()
    tiny = {"model": tiny_model("distilbert"), "epochs": 10, "learning_rate": 1e-2}
    flags = [*QUICK, *(f"--config.classifier.{name}={value}" for name, value in tiny.items())]
    sibe("run", *flags, input=tmp_path / "chat.csv", labelled=tmp_path / "labels.csv", workdir=tmp_path / "a")
    sibe(
        "run",
        *QUICK,
        input=tmp_path / "chat.csv",
        classifier=tmp_path / "a/classifier",
        workdir=tmp_path / "b",
    )
    for workdir in (tmp_path / "a", tmp_path / "b"):
        assert {row["low"] for row in metrics(workdir)["prevalence"]["rows"]} == {None}
        assert "model-labelled, by m." in (workdir / "report.html").read_text(encoding="utf-8")
    assert "model-labelled texts" in " ".join(capsys.readouterr().out.split())


@pytest.fixture
def real_server(tmp_path):
    """transformers' own server, with a small chat model."""
    try:
        checkpoint = find_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
        checkpoint.weight_files()
    except InputError as error:
        pytest.skip(str(error))
    host, port = free_address().split(":")
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", host, "--port", port]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            for _ in range(1200):
                assert process.poll() is None, (tmp_path / "log").read_text()
                with socket.socket() as probe:
                    if not probe.connect_ex((host, int(port))):
                        break
                time.sleep(0.1)
            yield f"http://{host}:{port}/v1", str(checkpoint.folder)
        finally:
            process.kill()


def test_a_real_server_labels(real_server, tmp_path):
    address, model = real_server
    examples = [("Lovely weather today.", 0), ("The elites secretly poison our water.", 1)] * 2
    texts = ["The ferry is late.", "They hide the cure to control us."]
    verdicts = label_texts(
        texts, Endpoint(address, parallel=1, answer_tokens=8), model, examples, tmp_path / "db"
    )
    assert [verdict.answer.text.casefold().strip(" .") for verdict in verdicts] == [
        ("no", "yes")[verdict.label] for verdict in verdicts
    ]
