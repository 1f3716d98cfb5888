"""The Markdown summary as GitHub's parser reads it, and the JSON report against its schema."""

import json
from pathlib import Path
from xml.etree import ElementTree

import cmarkgfm
import jsonschema
import numpy as np
import onnx
import pytest
from cmarkgfm.cmark import Options

from tiny_models import random_rows, save_linear
from tiny_transformers import sentences, transformer

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
NAME = "a|b\\|<img src=x> *c* `d` [e](f) &lt; ~~g~~ https://h.example www.i.example @j #1 $k$"


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights, x = save_linear("m.onnx", layer_name=NAME), random_rows(200, 8)
    np.savez("d.npz", x=x, labels=(x @ weights).argmax(1))
    for name, more in {
        "good": "",
        "missed": "check: {require: {sqnr_db: 99}}",
        "broken": "efort: 1",
    }.items():
        job = f"model: m.onnx\noutput: {name}.onnx\ncalibration: {{data: d.npz}}\n{more}\n"
        Path(f"{name}.yaml").write_text(job)


def page():
    html = cmarkgfm.github_flavored_markdown_to_html(
        Path("s.md").read_text(), Options.CMARK_OPT_UNSAFE
    )
    return ElementTree.fromstring(f"<body>{html}</body>")


def texts(element, path):
    return ["".join(found.itertext()) for found in element.iterfind(path)]


def test_a_batch_has_one_summary_with_the_trouble_first(quantize):
    quantize("run", "good.yaml", "missed.yaml", "broken.yaml", "--markdown=s.md", expect=2)
    body = page()
    assert "1 passed, 1 missed a requirement, 1 failed" in texts(body, "h2")[0]
    assert texts(body, "table[1]/tbody/tr/td[2]") == ["missed.yaml", "broken.yaml", "good.yaml"]
    assert any(text.startswith("Missed: sqnr_db is") for text in texts(body, "ul/li"))
    assert any("unknown key 'efort'" in text for text in texts(body, "ul/li"))


def test_names_stay_text(quantize):
    quantize("run", "missed.yaml", "--set=report.markdown=s.md", expect=1)
    body = page()
    assert NAME in texts(body, ".//td")
    assert not {element.tag for element in body.iter()} & {"a", "img", "em", "code", "del"}
    assert "@j" not in Path("s.md").read_text()


def closed(schema):
    """The schema with no room for other fields, and none optional but a rule's keys."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    if "properties" not in schema:
        return inner
    required = schema["required"] if schema.get("required") == ["type"] else [*schema["properties"]]
    return inner | {"additionalProperties": False, "required": required}


@pytest.mark.parametrize(
    "settings",
    [
        ["check={labels: labels, require: {accuracy_drop: 0.5, size_ratio: 9}}"],
        ["calibration=null", "effort=fast", "activations.type=float"],
        ["weights.type=int4", "check={on_miss: search, require: {sqnr_db: 30}}"],
        ["budget.bits_per_weight=16"],
        ["model=words.onnx", "calibration.data=words.npz", "effort=fast"],
    ],
)
def test_the_schema_has_every_field(quantize, settings):
    onnx.save(transformer(head="tied"), "words.onnx")
    np.savez("words.npz", **sentences(1, 8))
    quantize("run", "good.yaml", "--set=report.json=r.json", *(f"--set={s}" for s in settings))
    jsonschema.validate(json.loads(Path("r.json").read_text()), closed(SCHEMA))


def test_a_failed_job_s_report_fits_the_schema(quantize):
    quantize("run", "good.yaml", "--set=report.json=r.json", "--data=absent.npz", expect=2)
    jsonschema.validate(json.loads(Path("r.json").read_text()), closed(SCHEMA))


def test_the_first_release_s_reports_fit_the_schema():
    old = json.loads((ROOT / "tests/data/report-v1/demo.json").read_text())
    jsonschema.validate(old, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(old | {"size": {}}, SCHEMA)


def test_the_manual_explains_every_field():
    def names(schema):
        for name, inner in schema.get("items", schema).get("properties", {}).items():
            yield name
            yield from names(inner) if name != "rules" else ()

    manual = (ROOT / "docs/report.md").read_text()
    assert "NAME_interval" in manual
    assert [name for name in names(SCHEMA) if name.removesuffix("_interval") not in manual] == []
