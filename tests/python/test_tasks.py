"""The tasks of `dynattn eval`, and the files that they read."""

import json

import numpy as np
import pytest
import transformers
from PIL import Image
from tiny_models import make_model, make_tokenizer, save_model, words

from dynattn._tool.tasks.answering import _passages
from dynattn._tool.tasks.folders import list_files
from dynattn._tool.tasks.media import _read_image
from dynattn._tool.tasks.squad import Question, exact_match, f1
from dynattn._tool.tasks.tables import read_rows

HARSH = ("--method", "topk", "--set", "top_k=1")


@pytest.fixture
def evaluate(run_command, tmp_path):
    return lambda *arguments: json.loads(run_command("eval", tmp_path, *arguments, "--json"))


def refusal(run, *arguments):
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    return stop.value.code


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "BloomForCausalLM"])
def test_perplexity_is_the_models_own(evaluate, tmp_path, name):
    model = save_model(tmp_path, name)
    (tmp_path / "a.txt").write_text(words(200))
    report = evaluate("--text", tmp_path / "a.txt", "--length", 52, "--skip", 2, *HARSH)
    ids = make_tokenizer()(" ".join(words(200).split()[100:150]), return_tensors="pt").input_ids
    expected = model(ids, labels=ids).loss.exp().item()
    assert report["dense"]["perplexity"] == pytest.approx(expected, rel=1e-4)
    assert report["loss"] == pytest.approx(report["sparse"]["perplexity"] / expected - 1, abs=1e-4)
    assert report["sparse"]["sparsity"] == pytest.approx(1 - 2 / 53)


def test_masked_accuracy_scores_the_hidden_tokens(evaluate, tmp_path):
    model = save_model(tmp_path, "BertForMaskedLM")
    model.cls.predictions.bias.data[make_tokenizer().convert_tokens_to_ids("w7")] = 1000
    model.save_pretrained(tmp_path)
    (tmp_path / "a.txt").write_text("w7 " * 40 + "w8 " * 120)
    report = evaluate("--text", tmp_path / "a.txt", "--length", 42, "--windows", 4)
    assert (report["task"], report["dense"]["accuracy"]) == ("masked", 0.25)


def test_classification_counts_right_answers_and_agreement(evaluate, tmp_path):
    model = save_model(tmp_path, "BertForSequenceClassification", id2label={0: "NO", 1: "YES"})
    texts, tokenizer = [words(30, seed) for seed in range(20)], make_tokenizer()
    chosen = [int(model(**tokenizer(text, return_tensors="pt")).logits.argmax()) for text in texts]
    labels = [1 - label for label in chosen[:5]] + [("no", "Yes")[label] for label in chosen[5:]]
    table = tmp_path / "a.csv"
    table.write_text("label,text\n" + "".join(map("{},{}\n".format, labels, texts)))
    report = evaluate("--data", table, *HARSH)
    assert report["dense"]["accuracy"] == 0.75
    assert 0 < report["sparse"]["agreement"] < 1
    assert evaluate("--data", table, "--skip", 3, "--examples", 4)["sparse"]["accuracy"] == 0.5
    table.write_text("text\n" + "\n".join(texts))
    unlabelled = evaluate("--data", table, *HARSH)
    assert "accuracy" not in unlabelled["sparse"]
    assert unlabelled["loss"] == pytest.approx(1 - report["sparse"]["agreement"])
    table.write_text("text,label\nw1,0\nw2,2\n")
    assert "line 3: '2' is not a class" in refusal(evaluate, "--data", table)
    assert "needs --data" in refusal(evaluate)


@pytest.mark.parametrize(
    "content",
    [
        'sentence\tlabel\nsay "a, b"\t1\n"open\t0\n',
        'sentence\tlabel\n"say ""a, b"""\t1\n"""open"\t0\n',
        '\ufeff\r\nText, Label\r\n"say ""a, b""", 1\r\n,\r\n"""open",0\r\n\r\n',
        'id;label;review;\n7;1;"say ""a, b""";\n8;0;"""open";\n',
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, content):
    (tmp_path / "a").write_bytes(content.encode())
    rows = [(row.texts, row.label) for row in read_rows(tmp_path / "a", ())]
    assert rows == [(['say "a, b"'], "1"), (['"open'], "0")]


def test_columns_can_be_named(tmp_path):
    (tmp_path / "a").write_text("stars,a,b\n3,one,two\n")
    (row,) = read_rows(tmp_path / "a", ("B", "a", "stars"))
    assert (row.texts, row.label) == (["two", "one"], "3")
    assert read_rows(tmp_path / "a", ("a", ""))[0].label is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a fine film,1\n", "first row must name the columns"),
        ("text,stars\ngood,1\n", "--columns"),
        ("text,label\ngood, really,1\n", "line 2: 3 cells under 2"),
        ("text,label\ngood\n", "line 2: the label cell is empty"),
        ('text,label\n"good,1\nbad,0\n', "check its quotes"),
        ("text,label,label\ngood,1,0\n", "two columns named label"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_rows(tmp_path / "a.csv", ())


def test_squads_scores():
    assert exact_match("The  Eiffel Tower!", "eiffel tower") == 1
    assert exact_match("theatre", "atre") == 0
    assert f1("red red fox", "a red dog runs far") == pytest.approx(2 / 7)
    assert (f1("", ""), f1("fox", "")) == (1, 0)


@pytest.mark.parametrize("count", [1, 26, 27, 100])
def test_passages_cover_the_context_within_the_length(count):
    context, tokenizer = words(count), make_tokenizer()
    covered = set()
    for passage in _passages(tokenizer, Question("w1 w2 w3", context, []), 32):
        tokens = tokenizer.convert_ids_to_tokens(passage.inputs["input_ids"][0])
        inside = [context[start:end] for start, end in passage.offsets]
        assert tokens == ["[CLS]", "w1", "w2", "w3", "[SEP]", *inside, "[SEP]"]
        assert tokens[passage.context] == inside
        assert len(tokens) <= 32
        covered |= set(passage.offsets)
    assert len(covered) == count


def write_squad(path, context, answers):
    questions = [{"question": "w1", "answers": [{"text": x} for x in each]} for each in answers]
    path.write_text(
        json.dumps({"data": [{"paragraphs": [{"context": context, "qas": questions}]}]})
    )


def test_answers_are_the_best_spans(evaluate, tmp_path):
    model, context = save_model(tmp_path, "BertForQuestionAnswering"), words(60)
    out = model(**make_tokenizer()("w1", context, return_tensors="pt"))
    start, end = max(
        ((start, end) for start in range(60) for end in range(start, min(start + 30, 60))),
        key=lambda span: out.start_logits[0, 3 + span[0]] + out.end_logits[0, 3 + span[1]],
    )
    answer = " ".join(context.split()[start : end + 1])
    write_squad(tmp_path / "a.json", context, [["other", answer], [f"{answer} more"], ["other"]])
    report, size = evaluate("--data", tmp_path / "a.json", *HARSH), end - start + 1
    assert report["dense"]["exact_match"] == pytest.approx(1 / 3)
    assert report["dense"]["f1"] == pytest.approx((1 + 2 * size / (2 * size + 1)) / 3)
    assert report["sparse"]["f1"] < report["dense"]["f1"]
    (tmp_path / "a.json").write_text('{"data": [{"title": "x"}]}')
    assert 'has no list "paragraphs"' in refusal(evaluate, "--data", tmp_path / "a.json")


def test_a_model_may_abstain_where_the_file_has_unanswerable_questions(evaluate, tmp_path):
    model = save_model(tmp_path, "BertForQuestionAnswering")
    first = model.bert(**make_tokenizer()("w1", words(9), return_tensors="pt")).last_hidden_state
    model.qa_outputs.weight.data[:] = first[0, 0]
    model.save_pretrained(tmp_path)
    write_squad(tmp_path / "a.json", words(9), [[]])
    assert evaluate("--data", tmp_path / "a.json")["dense"]["f1"] == 1


def test_images_are_labelled_by_their_folders(evaluate, tmp_path):
    names = {0: "cat, puss", 1: "sea lion"}
    model = make_model("ViTForImageClassification", image_size=32, patch_size=4, id2label=names)
    model.classifier.bias.data[1] = 1000
    model.save_pretrained(tmp_path)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    photos, pixels = tmp_path / "photos", np.random.default_rng(0).integers(255, size=(40, 50))
    for name in ("puss/a.png", "puss/b.JPG", "puss/c.gif", "Sea_Lion/d.png"):
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(photos / name)
    (photos / "puss" / "._a.png").write_text("what a Mac leaves behind")
    (photos / "notes.txt").write_text("no image")
    report = evaluate("--data", photos, *HARSH)
    assert (report["windows"], report["dense"]["accuracy"]) == (4, 0.25)
    assert report["sparse"]["sparsity"] == pytest.approx(64 / 65)
    assert evaluate("--data", photos, "--examples", 2)["dense"]["accuracy"] == 0.5
    assert evaluate("--data", photos / "puss")["metric"] == "agreement"
    (photos / "puss").rename(photos / "dog")
    assert "'dog' is not a class" in refusal(evaluate, "--data", photos)
    (photos / "dog" / "e.png").write_text("cut short")
    assert "cannot read image" in refusal(evaluate, "--data", photos / "dog")


def test_linked_folders_are_read_once_and_broken_links_are_named(tmp_path):
    for name in ("data/cat", "elsewhere/dog"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a.png").touch()
    data = tmp_path / "data"
    (data / "dog").symlink_to(tmp_path / "elsewhere/dog")
    (data / "cat/loop").symlink_to(data)
    assert list_files(data, (".png",)) == [data / "cat/a.png", data / "dog/a.png"]
    (data / "bird").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ValueError, match="bird is a broken link"):
        list_files(data, (".png",))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
def test_sixteen_bit_images_keep_their_greys(tmp_path, suffix):
    ramp, path = np.arange(256, dtype=np.uint16).reshape(16, 16), tmp_path / f"a{suffix}"
    Image.fromarray(ramp * 257).save(path)
    assert np.array_equal(np.asarray(_read_image(path)), np.stack([ramp] * 3, -1))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_of_unknown_range_are_refused(tmp_path, dtype):
    Image.fromarray(np.ones((4, 4), dtype)).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match="range is unknown"):
        _read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "a").write_text("text\nhello\n", encoding)
    with pytest.raises(ValueError, match="not UTF-8"):
        read_rows(tmp_path / "a", ())


def test_a_model_without_the_tasks_head_is_refused(evaluate, tmp_path):
    save_model(tmp_path, "BertForMaskedLM")
    write_squad(tmp_path / "a.json", "w1 w2", [["w2"]])
    message = refusal(evaluate, "--task", "qa", "--data", tmp_path / "a.json")
    assert "does not suit this task" in message
