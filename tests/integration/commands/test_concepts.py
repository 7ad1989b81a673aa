"""The `concepts` command against a mock server."""

import csv
import io
import json
import re
import subprocess
import threading
import time
import zlib
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from conceptlight.dotcbm.concept_set import ConceptSetSettings, concept_set
from conceptlight.dotcbm.table_files import read_table
from conceptlight_cli import main
from conceptlight_pipelines.dotcbm import writing_concepts
from conceptlight_pipelines.dotcbm.concept_inputs import class_table
from datamodules import ImageFolderDataModule
from tests.support.helpers import TINY_DOTCBM, command, fit, read_metrics, write_class_folders
from tests.support.llm_server import ANIMALS, CLASSES, Response, has, serving
from tests.support.tiny_encoders import write_open_clip, write_open_clip_with_few_letters, write_sentence_encoder

KEY = "sk-not-a-real-key-123"
N_CANDIDATES = 9
N_REQUESTS = 4 + 4 * N_CANDIDATES
FAULTS = {
    "429": lambda right: Response("Slow down", 429, headers=[("Retry-After", "0.01")]),
    "500": lambda right: Response("Broken", 500),
    "timeout": lambda right: Response(right, delay=1.5),
    "hang-up": lambda right: Response(status=0),
    "half a body": lambda right: Response(raw='{"choices": [{"mess'),
    "no choices": lambda right: Response(raw='{"choices": []}'),
    "empty": lambda right: Response(""),
    "null": lambda right: Response(None),
    "cut off": lambda right: Response(right[: len(right) // 2] if "\n" in right else "No", finish="length"),
    "rambling": lambda right: Response("No one can say. Some would answer yes, and others no."),
    "wordy": lambda right: Response(
        f"<think>Yes? No?</think>Gladly:\n\n{right}\n\nAnything else?" if "\n" in right else f"**{right}**, as a rule."
    ),
}


@pytest.fixture(autouse=True)
def _ready(in_an_empty_folder, monkeypatch):
    Path("classes.txt").write_text("\n".join(CLASSES))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)


def arguments(server, *more, out="out", classes=("--classes", "classes.txt")):
    llm = ["--llm.base_url", server.url, "--llm.model", "mock"]
    return ["concepts", *classes, "--out", out, *llm, "--text_encoder.name", "words", *map(str, more)]


def concepts(server, *more, **places):
    return main(arguments(server, *more, **places))


def rows_of(path="out/concepts.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def record_of(path="out/concepts.record.json"):
    return json.loads(Path(path).read_text())


def assert_is_true_table(path="out/concepts.csv", size=8):
    (_, *names), *rows = rows_of(path)
    assert len(names) == size
    assert rows == [
        [name, *(str(int(has(animal, concept))) for concept in names)]
        for name, animal in zip(CLASSES, ANIMALS, strict=True)
    ]


def test_the_table_holds_the_answers_and_the_record_says_who_gave_them(capsys):
    with serving(lambda question, before, right: Response(right, delay=0.05)) as server:
        assert concepts(server, "--llm.concurrency", 4) == 0
        assert len(server.seen) == N_REQUESTS
        assert 1 < server.most_busy <= 4
        assert_is_true_table()
        record = record_of()
        assert concepts(server) == 0
        assert len(server.seen) == N_REQUESTS
    assert "two eyes" not in rows_of()[0]  # All have them.
    assert "divide the classes" in capsys.readouterr().out
    assert (record["format_version"], record["labels"], record["llm"]["model"]) == (1, "model-labelled", "mock")
    assert record["duplicates"] == {"Two Eyes": "two eyes"}
    asked = record["prompts"]["class"].format(subject="Black footed Albatross", concept="flat bill")
    assert server.asked[asked] == 1
    assert {seen.key for seen in server.seen} == {f"Bearer {KEY}"}
    assert not any(KEY in file.read_text() for file in Path("out").iterdir())


@pytest.mark.parametrize("per_request", [1, 2])
def test_a_faulty_server_gives_the_same_table_as_a_clean_one(per_request):
    planted, order = Counter(), {}

    def fault(question, before, right):
        # Every question meets two faults in a row.
        name = list(FAULTS)[(order.setdefault(question, len(order)) + 4 * before) % len(FAULTS)]
        planted[name] += before < 2
        return FAULTS[name](right) if before < 2 else None

    with serving() as clean, serving(fault) as faulty:
        assert concepts(clean, out="clean") == 0
        assert concepts(faulty, "--llm.timeout", 0.5, "--questions_per_request", per_request) == 0
    assert all(planted[name] for name in FAULTS)
    assert Path("out/concepts.csv").read_bytes() == Path("clean/concepts.csv").read_bytes()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("429", "429, Slow down"),
        ("500", "status 500, Broken"),
        ("timeout", "0.3 seconds. Raise llm.timeout"),
        ("half a body", "no chat completion"),
        ("empty", "no usable reply"),
        ("cut off", "'No (cut off)'"),
        ("rambling", "No one can say"),
    ],
)
def test_a_fault_that_stays_is_a_clear_error_and_no_table(name, message, capsys):
    with serving(lambda question, before, right: None if "\n" in right else FAULTS[name](right)) as server:
        assert concepts(server, "--llm.retries", 1, "--llm.timeout", 0.3 if name == "timeout" else 60) == 2
    assert message in capsys.readouterr().err
    assert len(server.asked) < N_REQUESTS / 2
    assert max(server.asked.values()) == (3 if name in ("empty", "cut off", "rambling") else 2)
    assert not list(Path("out").glob("*.csv"))


def test_an_answer_that_is_neither_is_asked_again_and_reported_and_never_a_no(capsys):
    def is_hard(question):
        return "Robin usually" in question and "hooked beak" in question

    with serving(lambda question, before, right: is_hard(question) and Response("No idea.")) as server:
        assert concepts(server) == 2
        assert "'hooked beak' for 'Robin'" in capsys.readouterr().err.partition("error:")[2]
        assert [count for question, count in server.asked.items() if is_hard(question)] == [3]
        assert not Path("out/concepts.csv").exists()
        header, *rows = rows_of("out/concepts-draft.csv")
        assert rows[2][header.index("hooked beak")] == ""
        assert record_of("out/concepts-draft.record.json")["unanswered"] == {"'hooked beak' for 'Robin'": "No idea."}

        server.fault, before = None, len(server.seen)
        assert concepts(server) == 0
    assert len(server.seen) == before + 1
    assert_is_true_table()
    assert not list(Path("out").glob("*draft*"))


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(f"Incorrect key: {KEY}", 401), r"401, Incorrect key: \*\*\*.*\$OPENAI_API_KEY"),
        (Response("No model mock", 404), "No model mock.*llm.model"),
        (Response("Pay first", 429, code="insufficient_quota"), "no credit left"),
        (Response("Daily limit", 429, headers=[("Retry-After", "7200")]), "Retry-After: 7200"),
        (Response(raw="<html>Welcome</html>"), "sent a web page"),
    ],
)
def test_a_refusal_fails_at_the_first_request_with_the_servers_reason(response, message, capsys):
    with serving(lambda *_: response) as server:
        assert concepts(server) == 2
    said = capsys.readouterr()
    assert len(server.seen) == 1
    assert re.search(message, said.err)
    assert KEY not in said.out + said.err


def test_a_refusal_ends_the_repeats_of_the_other_threads():
    def fault(question, before, right):
        if "usually" not in question:
            return None
        failing.setdefault("first", question)
        if question == failing["first"]:
            return Response("Broken", 500)
        return Response("Stop", 400, delay=0.05)

    failing = {}
    with serving(fault) as server:
        assert concepts(server, "--llm.concurrency", 2, "--llm.retries", 16) == 2
    assert server.asked[failing["first"]] <= 16
    assert len(server.asked) == len(CLASSES) + 2


def test_a_server_that_is_not_running_is_named(capsys):
    with serving() as server:
        pass
    assert concepts(server) == 2
    assert f"{server.url} cannot be reached" in capsys.readouterr().err


def test_a_rate_limit_holds_back_every_thread():
    def fault(question, before, right):
        is_hit = len(server.seen) == 10
        return Response("Wait", 429, headers=[("Retry-After", "0.8")]) if is_hit else Response(right, delay=0.03)

    with serving(fault) as server:
        assert concepts(server, "--llm.concurrency", 3) == 0
    hit = server.seen[9].time
    assert sum(hit < seen.time < hit + 0.8 for seen in server.seen) <= 4  # Those that were on their way.
    assert_is_true_table()


def test_requests_per_minute_spaces_the_requests():
    with serving() as server:
        start = time.monotonic()
        assert concepts(server, "--llm.requests_per_minute", 600, "--questions_per_request", 25) == 0
    assert len(server.seen) == 8
    assert all(seen.time >= start + 0.1 * number for number, seen in enumerate(server.seen))


def test_a_reasoning_models_parameters_are_found_out(capsys):
    def fault(question, before, right):
        body = server.seen[-1].body
        if "max_tokens" in body:
            return Response("max_tokens is unsupported: use max_completion_tokens", 400)
        return Response("temperature cannot be 0", 400) if "temperature" in body else None

    with serving(fault) as server:
        assert concepts(server, "--llm.max_tokens", 900, "--llm.options", '{"reasoning_effort": "low"}') == 0
    assert len(server.seen) == N_REQUESTS + 2
    assert (server.seen[-1].body["max_completion_tokens"], server.seen[-1].body["reasoning_effort"]) == (900, "low")
    assert "answers may vary" in capsys.readouterr().err


@pytest.mark.parametrize("limit", ["max_tokens or model output limit", "max_tokens"])
def test_a_400_for_want_of_room_is_a_cut_off_answer(limit, capsys):
    def fault(question, before, right):
        said = f"Could not finish the message because {limit} was reached. Please try again with higher max_tokens."
        return Response(said, 400) if server.seen[-1].body["max_tokens"] < needed else None

    with serving(fault) as server:
        needed = 100
        assert concepts(server) == 0
        assert_is_true_table()
        assert [seen.body["max_tokens"] for seen in server.seen if seen.question == server.seen[-1].question] == [
            16,
            48,
            144,
        ]

        needed = 150
        assert concepts(server, out="second") == 2
        error = capsys.readouterr().err
        assert re.search(r"\(cut off\).*--llm.max_tokens 2000\.$", error)
        assert "llm.model" not in error

        needed = 3000
        assert concepts(server, "--llm.max_tokens", 2000, out="third") == 2
        assert "pass --llm.max_tokens 6000" in capsys.readouterr().err
        assert concepts(server, "--llm.max_tokens", 6000, out="third") == 0
    assert_is_true_table("third/concepts.csv")


def test_batches_that_never_fit_are_asked_one_by_one(capsys):
    with serving(lambda question, before, right: right.startswith("1.") and Response("1. yes\n1. no")) as server:
        assert concepts(server, "--questions_per_request", 2) == 2  # Many, so it stops before the cost multiplies.
        assert "ask one question a request" in capsys.readouterr().err
        assert concepts(server, "--questions_per_request", 5) == 0
    assert "one by one" in capsys.readouterr().err
    assert_is_true_table()


def test_after_a_kill_no_answered_request_is_repeated():
    answered, hanging, is_stuck = set(), [], threading.Event()

    def fault(question, before, right):
        if len(answered) < 20:
            return answered.add(question)
        hanging.append(question)
        if len(hanging) == 3:  # Each thread has gone on to its next question.
            is_stuck.set()
        return Response(status=0, delay=5)

    with serving(fault) as server:
        with subprocess.Popen(command(*arguments(server, "--llm.concurrency", 3))) as process:
            assert is_stuck.wait(120)
            process.kill()
        with Path("out/concepts.answers.jsonl").open("a") as cache:
            cache.write('{"about": "a line that the kill cut sh')
        server.fault, before = None, len(server.seen)
        assert concepts(server) == 0
        assert concepts(server) == 0
    again = [seen.question for seen in server.seen[before:]]
    assert not answered & set(again)
    assert len(again) == N_REQUESTS - 20
    assert_is_true_table()


def counts_in(output):
    rows = (re.split(r"  +", line.strip()) for line in output.splitlines() if line.startswith("  "))
    return {step: " ".join(cells).split() for step, *cells in rows}


def test_a_dry_run_counts_and_sends_nothing(capsys):
    with serving(lambda question, before, right: len(server.seen) > 14 and Response("Stop", 400)) as server:
        assert concepts(server, "--dry_run") == 0
        assert counts_in(capsys.readouterr().out)["in all"] == ["at", "most", str(4 + 4 * 4 * 8)]
        assert not server.seen
        assert not Path("out").exists()
        assert concepts(server, "--llm.concurrency", 1) == 2
        assert concepts(server, "--dry_run") == 0
    assert counts_in(capsys.readouterr().out)["in all"] == [str(N_REQUESTS - 14)]


def test_a_name_that_the_console_cannot_show_is_spelt_out():
    Path("classes.txt").write_text("Grünfink\nwren", encoding="utf-8")
    with serving() as server, redirect_stdout(io.TextIOWrapper(shown := io.BytesIO(), "ascii")):
        assert concepts(server, "--dry_run") == 0
        assert rb"Gr\xfcnfink" in shown.getvalue()


def test_another_models_answers_are_not_reused():
    Path("llm.yaml").write_text("model: other")
    with serving() as server:
        assert concepts(server) == concepts(server, "--llm", "llm.yaml") == 0
    assert len(server.seen) == 2 * N_REQUESTS


def test_an_edited_table_is_never_replaced(capsys):
    with serving() as server:
        assert concepts(server) == concepts(server, "--size", 5) == 0
        assert_is_true_table(size=5)
        table = Path("out/concepts.csv")
        table.write_text(edited := table.read_text().replace(",0", ",1", 1))
        assert concepts(server) == 2
        assert "was edited" in capsys.readouterr().err
        assert table.read_text() == edited
        with FileLock("busy/.concepts.lock"):
            assert concepts(server, out="busy") == 2
        assert "Another process" in capsys.readouterr().err


def test_names_and_the_models_words_stay_text():
    world = {
        "+ve": ['=HYPERLINK("x")', "@home;=1+1", "-dark rim"],
        "{concept} Größe": ["\x1b[31mred,\tround", "12", "yes"],
    }
    Path("classes.txt").write_text("\n".join(world), encoding="utf-8")
    with serving(lambda question, before, right: right in ("Yes", "No") and Response("Yes"), world) as server:
        assert concepts(server) == 0
    cells = [cell for row in rows_of() for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@")) or ";" in cell or not cell.isprintable()]
    assert any("Does the {concept} Größe usually" in question for question in server.asked)
    table = read_table(Path("out/concepts.csv"), world)
    assert table.classes == list(world)
    read = concept_set(table, "", ConceptSetSettings(), {})
    assert set(read.names) == {'=HYPERLINK("x")', "@home,=1+1", "-dark rim", "[31mred, round"}


@pytest.mark.parametrize(
    ("name", "content"), [("e.json", '{"1.Old_oak": ["bark"]}'), ("e.csv", "class,bark,fur\n1.Old_oak,1,0")]
)
def test_a_users_examples_take_the_place_of_ours(name, content):
    Path(name).write_text(content)
    with serving() as server:
        assert concepts(server, "--examples", name, "--kind", "bird") == 0
    shown, answer, asked = (message["content"] for message in server.seen[0].body["messages"])
    assert ('"Old oak"' in shown, answer, '"Black footed Albatross (bird)"' in asked) == (True, "- bark", True)


@pytest.fixture
def scored(monkeypatch):
    """The pixels that step 4 saw. Its scorer knows the class by its colour, and sees only beaks and wings."""
    seen = set()
    colours = np.array([np.random.default_rng(label).integers(30, 226, 3) for label in range(4)])

    def scorer(images, names):
        seen.update(image.tobytes() for image in images)
        for image in images:
            animal = list(ANIMALS)[np.abs(colours - np.mean(image, axis=(0, 1))).sum(axis=1).argmin()]
            noise = np.random.default_rng(zlib.crc32(image.tobytes())).normal(0, 0.05, len(names))
            yield noise + [has(animal, name) and name in ("hooked beak", "long wings") for name in names]

    monkeypatch.setattr(writing_concepts, "clip_scorer", lambda name: lambda *inputs: np.array(list(scorer(*inputs))))
    return seen


def training_pixels(seed):
    return {
        each.picture.open().tobytes()
        for each in ImageFolderDataModule(root=Path("data"), seed=seed).catalog.of("train")
    }


def test_step_4_sees_fits_training_images_alone(scored, capsys):
    write_class_folders(Path("data"), CLASSES, 14)
    with serving() as server:
        assert concepts(server, "--seed_everything", 3, classes=["--data.root", "data"], out="data") == 0
    assert "--data.seed 3" in capsys.readouterr().out
    assert scored == training_pixels(3) != training_pixels(0)
    assert set(rows_of("data/concepts.csv")[0][1:3]) == {"hooked beak", "long wings"}
    assert_is_true_table("data/concepts.csv")
    catalog = ImageFolderDataModule(root=Path("data")).catalog
    assert not catalog.skipped
    read = class_table(catalog.concept_table, catalog, ConceptSetSettings())[0]
    assert read.values.tolist() == [[has(animal, name) for name in read.concepts] for animal in ANIMALS]


@pytest.mark.slow
def test_fit_trains_on_the_table():
    write_class_folders(Path("data"), CLASSES, 14)
    with serving() as server:
        assert concepts(server, "--scorer", "none", classes=["--data.root", "data"], out="data") == 0
    settings = ["--config", "folder_dotcbm.yaml", *TINY_DOTCBM, "--wandb.mode=disabled", "--conformal.alpha=0.3"]
    assert fit(*settings, "--data.root", "data", "--run_dir", "run") == 0
    assert read_metrics(Path("run"))["dotcbm/accuracy"] > 0.5
    assert all(name in Path("run/model/model.json").read_text() for name in rows_of("data/concepts.csv")[0][1:])


@pytest.mark.parametrize("per_request", [1, 4])
def test_captions_give_objects_and_rank_and_a_bare_class_is_covered(scored, per_request, capsys):
    write_class_folders(Path("data"), CLASSES, 8)
    lines = [
        f"a {animal} by a fence in take {file.stem}\t{file}"
        for name, animal in zip(CLASSES, ANIMALS, strict=True)
        for file in sorted(Path("data", name).iterdir())
    ]
    Path("captions.tsv").write_text("\n".join(lines))
    options = ["--captions.file", "captions.tsv", "--data.root", "data", "--questions_per_request", per_request]
    with serving() as server:
        assert concepts(server, *options, "--size", 3, "--dry_run") == 0
        most = int(counts_in(capsys.readouterr().out)["in all"][-1].replace(",", ""))
        assert concepts(server, *options, "--size", 3) == 0
    assert len(server.asked) == len(server.seen) <= most
    assert scored == training_pixels(0)
    record = record_of()
    assert (record["ranked_by"], record["objects"]) == ("captioned images", [*ANIMALS, "fence"])
    best = sorted(record["candidates"], key=lambda each: -each["score"])[:2]
    assert {each["name"] for each in best} == {"hooked beak", "long wings"}
    assert_is_true_table(size=3)
    assert all("1" in row for row in rows_of()[1:])


def test_web_addresses_give_objects_only_and_the_command_says_so(capsys):
    with serving() as server:
        Path("cc3m.tsv").write_text(f"a fence\t{server.url}/1.jpg\nhappy days\t{server.url}/2\n")
        assert concepts(server, "--captions.file", "cc3m.tsv") == 0
    assert "2 captions name no image" in capsys.readouterr().out
    assert (record_of()["ranked_by"], record_of()["objects"][-1]) == ("division of the classes", "fence")


def test_concepts_in_a_script_that_an_encoder_lacks_are_neither_merged_nor_scored_alike(tmp_path, capsys):
    world = dict(zip(ANIMALS, [["翅膀"], ["尾巴"], ["羽毛"], ["爪子"]], strict=True))
    write_class_folders(Path("data"), CLASSES, 8)
    with serving(world=world) as server:
        scorer = write_open_clip_with_few_letters(tmp_path / "clip")
        assert concepts(server, "--data.root", "data", "--scorer", scorer) == 2
        assert "'翅膀' = '尾巴' = '羽毛' = '爪子'" in capsys.readouterr().err
        assert len(server.seen) == len(CLASSES)
        assert concepts(server, "--text_encoder.name", write_sentence_encoder(tmp_path / "bert", "mean_tokens")) == 0
    assert sorted(rows_of()[0][1:]) == sorted(concept for (concept,) in world.values())


def test_the_scorer_is_open_clip_and_loads_before_any_request(tmp_path, capsys):
    write_class_folders(Path("data"), CLASSES, 8)
    options = ["--data.root", "data", "--scorer", write_open_clip(tmp_path / "clip")]
    with serving() as server:
        assert concepts(server, *options) == 0
        assert record_of()["ranked_by"] == "training images"
        (tmp_path / "clip/open_clip_model.safetensors").unlink()
        assert concepts(server, *options, out="second") == 2
        assert "Cannot load the scorer" in capsys.readouterr().err
        assert len(server.seen) == N_REQUESTS
        assert concepts(server, *options, "--scorer", "none") == 0
    assert record_of()["ranked_by"] == "division of the classes"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--classes", "absent.txt"], "Cannot read absent.txt"),
        (["--classes", "null"], "No classes were given"),
        (["--out", "null"], "--out DIR"),
        (["--out", "classes.txt"], "folder classes.txt"),
        (["--out", "table.csv"], "looks like a file"),
        (["--llm.model", "null"], "No language model was named"),
        (["--llm.modle", "x"], "Did you mean 'model'?"),
        (["--llm.api_key", KEY], "Put the key in $OPENAI_API_KEY"),
        (["--llm.api_key_env", KEY], "llm.api_key_env"),
        (["--llm.base_url", "SERVER?key=" + KEY], "query"),
        (["--llm.base_url", "my server"], "must have the form"),
        (["--llm.concurrency", "0"], "llm.concurrency must"),
        (["--llm.timeout", "null"], "llm.timeout"),
        (["--llm.options", '{"stream": true}'], "llm.options cannot set stream"),
        (["--size", "0"], "size must"),
        (["--size", "many"], "size cannot be 'many'"),
        (["--duplicates_above", "90"], "at most 1"),
        (["--relative", "true"], "needs the probabilities"),
        (["--text_encoder.name", "absent"], "Check --text_encoder.name"),
        (["--examples", "absent.json"], "Check --examples"),
        (["--examples", "nameless.csv"], "'1', '0' is no object"),
        (["--captions.file", "classes.txt"], "captions in classes.txt"),
        (["--captions.file", "lost.csv"], "Cannot read the image gone.png"),
        (["--data.root", "absent"], "There is no folder absent"),
    ],
)
def test_bad_input_gets_a_short_error_before_any_request(more, message, capsys):
    Path("nameless.csv").write_text("bark,fur\n1,1\n0,1\n")
    Path("lost.csv").write_text("caption,image\na robin,gone.png\n")
    with serving() as server:
        assert concepts(server, *(each.replace("SERVER", server.url) for each in more)) == 2
    error = capsys.readouterr().err
    assert message in error
    assert KEY not in error
    assert len(error.splitlines()) <= 2
    assert not server.seen


@pytest.mark.parametrize(
    ("header", "message"),
    [('{"format": "conceptlight answers", "format_version": 2}', "has format 2"), ("my notes", "is no cache")],
)
def test_a_cache_of_another_format_is_left_alone(header, message, capsys):
    (cache := Path("out/concepts.answers.jsonl")).parent.mkdir()
    cache.write_text(header)
    with serving() as server:
        assert concepts(server) == 2
    assert message in capsys.readouterr().err
    assert cache.read_text() == header
